"""What a user can say about their files. The command line makes a flag of each field."""

# ruff: noqa: RUF009

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from fastgssl.data.dataset import DataError, Task

Repeats = Literal["sum", "mean", "max"]
Columns = list[str] | None


def _option(description: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """None leaves the matter to the file. A column is its heading, or its number from 1."""

    directed: bool = _option("Keep each edge's direction.", False)
    bipartite: bool | None = _option(
        "Sources and targets are two kinds of node, such as users and items."
    )
    source_column: str | None = _option("The column of the edges' sources.")
    target_column: str | None = _option("The column of the edges' targets.")
    weight_column: str | None = _option("The column of weights, if not 'weight'; or none.")
    graph_column: str | None = _option("The column that splits the edges into many graphs.")
    edge_column: Columns = _option("A column of the edges' attributes. Repeatable.")
    text_column: Columns = _option("A column of the features to encode by TF-IDF. Repeatable.")
    category_column: Columns = _option("A column of the features to one-hot encode. Repeatable.")
    skip_column: Columns = _option("A column of the features to leave out. Repeatable.")
    id_column: str | None = _option("The column of ids in the features and labels.")
    label_column: str | None = _option("The column of the labels, or several: a,b,c.")
    task: Task | None = _option("What the labels are: classes, regression or multilabel.")
    label_level: Literal["node", "graph"] | None = _option(
        "What a set's labels belong to: node or graph."
    )
    repeated: Repeats | None = _option("Merge a repeated edge's weights: sum, mean or max.")
    default_features: Literal["identity", "positions", "degree", "constant"] | None = _option(
        "In place of features: identity, positions, degree or constant."
    )
    neighbours: int = _option("Without DATA, join each row of the features to this many.", 10)
    memory_map: bool | None = _option("Leave .npy features on disk. Automatic above 1 GiB.")
    separator: str | None = _option("What stands between cells: any text, tab, or whitespace.")
    header: bool | None = _option("Whether the first row holds headings.")
    skip_lines: int = _option("Lines to skip at the top of the edge list.", 0)
    comments: bool | None = _option("Whether a line like '#a,b' is a comment, or has the id '#a'.")
    decimal: Literal[".", ","] | None = _option("The decimal mark: '.' or ','.")
    encoding: str = _option("The encoding of text files.", "utf-8")

    def __post_init__(self) -> None:
        for name in ("task", "label_level", "repeated", "decimal"):
            choices = get_args(get_args(ReadOptions.__annotations__[name])[0])
            if (value := getattr(self, name)) not in (None, *choices):
                raise DataError(f"{name} must be one of {choices}, got {value!r}")

    @property
    def unweighted(self) -> bool:
        return self.weight_column is not None and str(self.weight_column).lower() == "none"

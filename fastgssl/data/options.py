"""What a user can say about their files. The command line makes a flag of each field."""

from dataclasses import dataclass, field
from typing import Any, Literal

from fastgssl.data.weights import Repeats


def _option(description: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """None leaves the matter to the file. A column is its heading, or its number from 1."""

    directed: bool = _option("Keep each edge's direction.", False)
    source_column: str | None = _option("The column of the edges' sources.")
    target_column: str | None = _option("The column of the edges' targets.")
    weight_column: str | None = _option("The column of weights, if not 'weight'; or none.")
    graph_column: str | None = _option("The column that splits the edges into many graphs.")
    id_column: str | None = _option("The column of ids in the features and labels.")
    label_column: str | None = _option("The column of classes in the labels.")
    repeated: Repeats | None = _option("Merge a repeated edge's weights: sum, mean or max.")  # noqa: RUF009
    default_features: Literal["identity", "positions", "degree", "constant"] | None = _option(
        "In place of features: identity, positions, degree or constant."
    )
    neighbours: int = _option("Without DATA, join each row of the features to this many.", 10)
    memory_map: bool | None = _option("Leave .npy features on disk. Automatic above 1 GiB.")
    separator: str | None = _option("One character, tab, or whitespace.")
    header: bool | None = _option("Whether the first row holds headings.")
    skip_lines: int = _option("Lines to skip at the top of the edge list.", 0)
    comments: bool | None = _option("Whether a line like '#a,b' is a comment, or has the id '#a'.")
    decimal: Literal[".", ","] | None = _option("The decimal mark: '.' or ','.")
    encoding: str = _option("The encoding of text files.", "utf-8")

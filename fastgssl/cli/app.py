"""The tree of commands, and their examples."""

import contextlib
import functools
import inspect

import typer

from fastgssl.cli.embed import embed
from fastgssl.cli.evaluate import evaluate
from fastgssl.cli.flags import flags_of, reading_flags, run_flags, with_flags
from fastgssl.cli.train import train
from fastgssl.train.recipes import RECIPES

_NODE_EXAMPLES = (
    "fastgssl train {method} Cora --out run",
    "fastgssl train {method} edges.csv --features x.csv --labels y.csv --out run",
    "fastgssl train {method} --out run --resume",
    "torchrun --nproc-per-node 2 -m fastgssl train {method} Cora --out run",
)
_GRAPH_EXAMPLES = (
    "fastgssl train {method} MUTAG --out run",
    "fastgssl train {method} bonds.csv --graph-column molecule --out run",
    *(example.replace("Cora", "MUTAG") for example in _NODE_EXAMPLES[2:]),
)
_FIRST_EXAMPLE = "fastgssl train dgi digits --default-features identity --out run"
_EMBED_EXAMPLE = "fastgssl embed run new_edges.csv --features new_x.csv --out new"
_EVALUATE_EXAMPLE = "fastgssl evaluate run --labels y.csv"
_LABEL_OPTIONS = ("id_column", "label_column", "separator", "encoding")


def run(arguments: list[str]) -> int:
    if arguments in ([], ["train"]):
        arguments = [*arguments, "--help"]
    _check_order(arguments)
    command = typer.main.get_command(_app())
    # Not through `main`, which would swallow what an interrupted run has to say.
    with contextlib.suppress(typer.Exit), command.make_context("fastgssl", arguments) as context:
        command.invoke(context)
    return 0


def _check_order(arguments: list[str]) -> None:
    """The parser would only say that there is no such command or option."""
    first, second = [*arguments, ""][:2]
    if first.lower() in RECIPES:
        raise typer.BadParameter(f"did you mean: fastgssl train {first}?", param_hint="COMMAND")
    if first == "train" and second.lower() not in (*RECIPES, "-h", "--help"):
        raise typer.BadParameter(
            f"one of {', '.join(RECIPES)} must follow train, got {second!r}", param_hint="METHOD"
        )


@functools.cache
def _app() -> typer.Typer:
    app = typer.Typer(
        help="Self-supervised embeddings of nodes and graphs.",
        epilog=_examples(_FIRST_EXAMPLE, _EMBED_EXAMPLE, _EVALUATE_EXAMPLE),
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
    )
    app.add_typer(_methods(), name="train")
    flags = [*run_flags(["device", "dtype", "backend"]), *reading_flags(_embedding_options())]
    app.command("embed", epilog=_examples(_EMBED_EXAMPLE))(with_flags(embed, flags))
    flags = reading_flags(_LABEL_OPTIONS)
    app.command("evaluate", epilog=_examples(_EVALUATE_EXAMPLE))(with_flags(evaluate, flags))
    # These two are run before the tree is built, and stand here for the help.
    app.command("bench", help="Time the ops against PyTorch, at your shapes.")(lambda: None)
    app.command("info", help="List versions and backends; --check tests the kernels.")(lambda: None)
    return app


def _embedding_options() -> list[str]:
    """The model, and not the user, says which default features new data gets."""
    return [flag.name for flag in reading_flags() if flag.name != "default_features"]


def _methods() -> typer.Typer:
    methods = typer.Typer(
        help="Train a method, embed the data, and score the embeddings.",
        subcommand_metavar="METHOD [DATA] --out DIR",
        epilog=_examples(
            _NODE_EXAMPLES[1].format(method="dgi"),
            _GRAPH_EXAMPLES[0].format(method="infograph"),
            "fastgssl train dgi --help",
        ),
    )
    for method, recipe in RECIPES.items():
        level = recipe().level  # type: ignore[call-arg]
        flags = [*flags_of(recipe, recipe.descriptions(), "Method"), *run_flags(), *reading_flags()]
        examples = _NODE_EXAMPLES if level == "node" else _GRAPH_EXAMPLES
        paper = (inspect.getdoc(inspect.getmodule(recipe.model)) or method).splitlines()[0]
        methods.command(
            method,
            help=f"Embeds {level}s. {paper}",
            epilog=_examples(*(example.format(method=method) for example in examples)),
        )(with_flags(functools.partial(train, method), flags))
    return methods


def _examples(*commands: str) -> str:
    return "\n\n".join(["Examples:", *commands])

"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    str | None,
    typer.Argument(
        metavar="DATA",
        help="A table of edges, a graph's file, a dataset's folder, or a name such as Cora.",
        show_default=False,
    ),
]
Run = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")]
Features = Annotated[
    str | None, typer.Option(metavar="FILE", help="A table of nodes by id, a .npy or a .npz.")
]
Labels = Annotated[
    str | None, typer.Option(metavar="FILE", help="A table of ids and their classes or values.")
]
SplitFolder = Annotated[
    str | None, typer.Option(metavar="DIR", help="A folder of train, val and test files of ids.")
]
LabelShare = Annotated[
    float | None, typer.Option(metavar="SHARE", help="Use this share of the training labels.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a run in the folder.")]
# None is yes, or as before when a run is resumed.
Scores = Annotated[bool | None, typer.Option(help="Score the embeddings, if there are labels.")]
Pictures = Annotated[bool | None, typer.Option(help="Draw the pictures.")]

"""The files of a run's folder, each of which appears whole or not at all."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
EMBEDDINGS = "embeddings.npy"
IDS = "ids.txt"
METRICS = "metrics.json"
COMMAND = "command.json"
TARGETS = "targets.npz"
PREDICTIONS = "predictions.csv"
LINKS = "known_links.npy"
LOSS_PICTURE = "loss.png"
EMBEDDING_PICTURE = "embeddings.png"
# What describes the embeddings. The metrics, which mark a folder as complete, are removed first.
RESULTS = (METRICS, IDS, LINKS, TARGETS, PREDICTIONS, LOSS_PICTURE, EMBEDDING_PICTURE)
# The start of a text that a spreadsheet would run. After a ', it stays text.
FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)\s*[=+\-@]")


def clear_results(folder: Path, *, command: bool = False) -> None:
    """Remove what describes earlier embeddings and, if asked, the command that made them."""
    for name in (*RESULTS, COMMAND) if command else RESULTS:
        (folder / name).unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write; when the block succeeds, it replaces `path`.

    After an error or a kill, `path` holds what it held before. The temporary name is fixed, so
    the next write reuses what a killed one left. An `OSError` names `path`.
    """
    path = Path(path)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()

"""A run's claim on its folder."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fastgssl.train.storage import outputs
from fastgssl.train.storage.outputs import CHECKPOINT, EMBEDDINGS, MODEL

# The checkpoint goes last: while any other file of a run is there, so is its checkpoint.
_FILES = (EMBEDDINGS, MODEL, CHECKPOINT)


@contextlib.contextmanager
def claimed(folder: Path, *, resume: bool, overwrite: bool) -> Iterator[None]:
    """Make `folder`, and keep other runs out of it until the block ends."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"out must be a folder, but {folder} is a file")
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        tempfile.TemporaryFile(dir=folder).close()
        present = [name for name in _FILES if (folder / name).exists()]
        if overwrite:
            if not foreign_results(folder):
                outputs.clear_results(folder, command=True)
            for name in present:
                (folder / name).unlink()
        elif present and CHECKPOINT not in present:
            raise FileExistsError(
                f"{folder} holds {present[0]} and no checkpoint to resume from; choose another "
                "folder, or replace it with --overwrite"
            )
        elif present and not resume:
            raise FileExistsError(
                f"{folder} already holds a run; choose another folder, continue it with --resume, "
                "or replace it with --overwrite"
            )
        yield


def foreign_results(folder: Path) -> list[str]:
    """Files that have the names of results but, without a run's marks beside them, are not."""
    if any((folder / name).exists() for name in (outputs.COMMAND, outputs.TARGETS)):
        return []
    return [name for name in outputs.RESULTS if (folder / name).exists()]


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system lifts the lock when the process ends, however it ends."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"another run is writing to {folder} now") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        os.close(descriptor)

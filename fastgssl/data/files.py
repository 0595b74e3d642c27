"""Opening a file, compressed or not, and naming it when a library cannot read it."""

import bz2
import contextlib
import gzip
import lzma
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fastgssl.data.dataset import DataError
from fastgssl.data.limits import check_text_size
from fastgssl.data.wording import listing

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextlib.contextmanager
def parsing(where: object, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an error that names the file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DataError | ImportError | PermissionError | FileNotFoundError):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        if "pickle" in cause.lower() or "Python objects" in cause:
            cause = "it is damaged or holds pickled objects, which are never loaded"
        raise DataError(f"{where} cannot be read as {kind}: {cause[:200]}") from error


def unpacked_name(path: Path) -> Path:
    """The name of what the file holds. That of a TU dataset is its list of edges."""
    if path.suffix.lower() != ".zip":
        return Path(path.stem if path.suffix.lower() in _OPENERS else path.name)
    with parsing(path, "a zip"), zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    names = [n for n in names if not Path(n).name.lower().startswith((".", "readme", "licen"))]
    found = [name for name in names if name.endswith("_A.txt")] or names
    if len(found) != 1:
        raise DataError(
            f"{path} must hold one table, graph or TU dataset, but holds "
            f"{listing(found) or 'nothing'}; unpack it and name a file"
        )
    return Path(found[0])


@contextlib.contextmanager
def opened(path: Path, kind: str) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked as they are read."""
    check_text_size(path, path.stat().st_size)
    with parsing(path, kind), contextlib.ExitStack() as stack:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            yield stack.enter_context(archive.open(unpacked_name(path).as_posix()))
        else:
            yield stack.enter_context(_OPENERS.get(path.suffix.lower(), open)(path, "rb"))

"""Lets `fit` run on a machine that has only torch and numpy."""

import contextlib
import importlib.machinery
import importlib.util
import json
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

import torch

# The readers import these, and a dense dataset that is already in memory uses none.
_UNUSED = {"scipy": ("sparse",), "pyarrow": ("compute", "csv")}


def install() -> list[str]:
    """Stand in for the extras that are absent, and name them."""
    absent = [name for name in (*_UNUSED, "safetensors") if importlib.util.find_spec(name) is None]
    for name in absent:
        module = _safetensors() if name == "safetensors" else _Inert(name)
        module.__spec__ = importlib.machinery.ModuleSpec(name, None)  # for those who look for it
        for path in (name, *(f"{name}.{part}" for part in _UNUSED.get(name, ("torch",)))):
            sys.modules[path] = module
    return absent


class _Nothing:
    """What any call into an unused library gives. It is false, so no array is a sparse one."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __bool__(self) -> bool:
        return False


class _Inert(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self if name in _UNUSED[self.__name__] else _Nothing


def _safetensors() -> types.ModuleType:
    """Checkpoints need some file format, and it is not the format that a GPU could get wrong."""

    def save(tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> bytes:
        with tempfile.SpooledTemporaryFile() as file:
            torch.save((tensors, json.dumps(metadata)), file)
            file.seek(0)
            return file.read()

    def safe_open(path: Path, framework: str) -> Any:
        with Path(path).open("rb") as stream:  # torch.load would go by the suffix
            tensors, metadata = torch.load(stream)
        calls = {"keys": tensors.keys, "get_tensor": tensors.get}
        file = types.SimpleNamespace(metadata=lambda: json.loads(metadata), **calls)
        return contextlib.nullcontext(file)

    module: Any = types.ModuleType("safetensors")
    module.save, module.safe_open, module.SafetensorError = save, safe_open, EOFError
    return module

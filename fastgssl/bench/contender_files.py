"""Runs a user's file of contenders."""

import dataclasses
import functools
import importlib
import importlib.abc
import runpy
import sys
import traceback
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from fastgssl.bench.registry import Case, all_cases

_MOVED = {
    *(f"bench.{name}" for name in ("registry", "measure", "machine", "results", "report")),
    *(f"bench.cases.{name}" for name in ("contrastive", "discriminators", "distances", "graphs")),
}


def load(path: Path) -> list[Case]:
    """Run the file, mark what it registers as the user's, and return the cases that gained any."""
    if not path.is_file():
        raise ValueError(f"--contenders must name a Python file, and there is none at {path}")
    before = {
        (case.name, n): c for case in all_cases().values() for n, c in case.contenders.items()
    }
    keep_first_import_paths()
    sys.path.append(str(path.resolve().parent))  # a kernel's source often lies beside it
    try:
        runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        place = f"{path}, line {frames[-1].lineno}" if frames else str(path)
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    gained = {}
    for case in all_cases().values():
        for name, contender in case.contenders.items():
            if contender is not before.get((case.name, name)):
                case.contenders[name] = dataclasses.replace(contender, added=True)
                gained[case.name] = case
    if not gained:
        raise ValueError(f'{path} adds no contender: mark one with @contender("CASE", "NAME")')
    return list(gained.values())


class _FirstImportPaths(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """A last resort for `bench.registry` and the like, where version 0.1 had these modules."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name in ("bench", "bench.cases"):
            return ModuleSpec(name, None, is_package=True)
        return ModuleSpec(name, self) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"fastgssl.{module.__name__}")


@functools.cache
def keep_first_import_paths() -> None:
    sys.meta_path.append(_FirstImportPaths())

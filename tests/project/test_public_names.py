"""Pins the public names and signatures. `python -m tests.project.test_public_names` prints them."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import fastgssl.compat

PACKAGE = Path(fastgssl.__file__).parent
PINNED = Path(__file__).parents[1] / "public_names.txt"


def signature(function):
    bare = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if not parameter.name.startswith("_")
    ]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def is_ours(function):
    """PyG plants generated methods on its subclasses."""
    return Path(inspect.unwrap(function).__code__.co_filename).is_relative_to(PACKAGE)


def members(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("fastgssl")]
    if any("__init__" in vars(base) or "_fields" in vars(base) for base in ours):
        yield path + signature(cls)
    else:
        yield path
    for name in sorted({name for base in ours for name in vars(base) if name[0] != "_"}):
        member = getattr(cls, name)
        if inspect.isfunction(member) and is_ours(member):
            yield f"{path}.{name}{signature(member)}"
        elif isinstance(member, property):
            yield f"{path}.{name}"


def surface():
    drop_ins = [m.name for m in pkgutil.iter_modules(fastgssl.compat.__path__) if m.name[0] != "_"]
    parts = ["", ".models", ".train", ".train.probes", ".data", ".reference"]
    parts += [f".compat.{module}" for module in drop_ins]
    seen = {}
    for module in (importlib.import_module(f"fastgssl{part}") for part in parts):
        for name in sorted(module.__all__):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if seen.setdefault(id(value), path) != path:
                yield f"{path} is {seen[id(value)]}"
            elif inspect.isclass(value):
                yield from members(path, value)
            else:
                yield path + (signature(value) if callable(value) else "")


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    print(*surface(), sep="\n")

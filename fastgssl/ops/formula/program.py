"""A recorded formula: its text, and the replay of that text on a strip.

Each line of the text is one call, such as `Tensor.clamp v0 min=o1`. An argument's first letter
gives its kind. `v0` is the scores, `v3` the result of the third line, and `o1` operand 1; the
other kinds are constants. The last line names the result. Being text, a program can key a cache,
pass through a `torch.library` op and be saved by `torch.export`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgssl.ops.formula.elementwise import FUNCTIONS

_CONSTANTS: dict[str, Callable[[str], Any]] = {
    "f": float,
    "i": int,
    "s": str,
    "b": lambda word: word == "True",
    "n": lambda word: None,
    "t": lambda word: getattr(torch, word.removeprefix("torch.")),
}


def word_for(constant: object) -> str | None:
    """How a program spells a constant, or None if it cannot."""
    if constant is None:
        return "n"
    if isinstance(constant, bool):
        return f"b{constant}"
    if isinstance(constant, int):
        return f"i{int(constant)}"
    if isinstance(constant, float):
        return f"f{float(constant)}"
    if isinstance(constant, str):
        return f"s{constant}"
    if isinstance(constant, (torch.dtype, torch.memory_format, torch.layout)):
        return f"t{constant}"
    return None


class _Argument(NamedTuple):
    keyword: str  # empty for a positional one
    variable: str  # empty for a constant
    constant: Any


class _Call(NamedTuple):
    function: Callable[..., Tensor]
    arguments: tuple[_Argument, ...]
    result: str


class Program(NamedTuple):
    calls: tuple[_Call, ...]
    result: str

    def run(self, scores: Tensor, operands: Sequence[Tensor]) -> Tensor:
        """The formula's value for each pair, shaped and typed like `scores`."""
        variables = {"v0": scores} | {f"o{i}": operand for i, operand in enumerate(operands)}
        for function, arguments, result in self.calls:
            given = [
                (a.keyword, variables[a.variable] if a.variable else a.constant) for a in arguments
            ]
            positional = [value for keyword, value in given if not keyword]
            variables[result] = function(*positional, **{k: value for k, value in given if k})
        values = variables[self.result].to(scores.dtype)
        return values if values.shape == scores.shape else values.expand_as(scores)


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Program:
    *lines, result = text.split("\n")
    calls = []
    for number, line in enumerate(lines, 1):
        name, *words = line.split()
        calls.append(_Call(FUNCTIONS[name], tuple(map(_argument, words)), f"v{number}"))
    return Program(tuple(calls), result)


def _argument(text: str) -> _Argument:
    keyword, _, word = text.rpartition("=")
    if word[0] in _CONSTANTS:
        return _Argument(keyword, "", _CONSTANTS[word[0]](word[1:]))
    return _Argument(keyword, word, None)

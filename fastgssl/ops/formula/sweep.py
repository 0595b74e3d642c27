"""The loop over strips: every row's result, and the gradients of their weighted sum."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from fastgssl.ops.formula.operands import Operand, Strips
from fastgssl.ops.formula.program import parse
from fastgssl.ops.formula.scores import DotProducts, SquaredDistances
from fastgssl.ops.formula.step import Runner, Step

_CPU_PART = 2**19  # pairs whose temporaries stay in the last-level cache
_CPU_STRIP = 2**21
_CPU_ROWS = 256  # fewer leave a product waiting for memory
_ACCELERATOR_STRIP = 2**26  # pairs enough to hide a launch


class Reduction(NamedTuple):
    """All that a sweep needs besides tensors."""

    program: str
    reduce: str
    distances: bool  # whether the scores are squared distances, or else dot products
    execution: str  # "eager", "traced" where autograd is not to be had, or "compiled"
    budget: int  # the bytes for strips


class Sweep:
    """The strips of scores and of operands. `needs` says which of (x, y, *operands) are learned."""

    def __init__(
        self,
        reduction: Reduction,
        x: Tensor,
        y: Tensor,
        operands: Sequence[Operand],
        needs: Sequence[bool],
    ) -> None:
        self.reduction, self.needs, self.x = reduction, needs, x
        self.height, self.part_height = _heights(reduction, x, len(y), sum(needs[2:]))
        self.scores = (SquaredDistances if reduction.distances else DotProducts)(x, y, *needs[:2])
        self.operands = [
            Strips(operand, (len(x), len(y)), self.part_height, need)
            for operand, need in zip(operands, needs[2:], strict=True)
        ]

    def strips(self) -> Iterator[slice]:
        return _spans(0, len(self.x), self.height)

    def parts(self, tall: slice, strip: Tensor) -> Iterator[tuple[slice, Tensor, list[Tensor]]]:
        """The rows of each part of a strip, its scores, and its operands."""
        for rows in _spans(tall.start, tall.stop, self.part_height):
            part = strip[rows.start - tall.start : rows.stop - tall.start]
            self.scores.to_scores(rows, part)
            yield rows, part, [operand.read(rows, part.dtype) for operand in self.operands]

    def run(self, upstream: Tensor) -> tuple[Tensor, list[Tensor | None]]:
        """The [N] results, and the needed gradients of (x, y, *operands) under `upstream`."""
        (program, reduce, _, execution, _), needs = self.reduction, self.needs
        step = Step(program, reduce, (needs[0] or needs[1], *needs[2:]))
        runner, results = Runner(step, execution, self.x.is_cpu), self.x.new_empty(len(self.x))
        for tall in self.strips():
            self._run_strip(runner, tall, upstream, results)
        return results, [*self.scores.gradients(), *(operand.gradient for operand in self.operands)]

    def _run_strip(self, runner: Runner, tall: slice, upstream: Tensor, results: Tensor) -> None:
        strip, need_slopes = self.scores.strip(tall), runner.step.needs[0]
        learned = [operand for operand in self.operands if operand.gradient is not None]
        for rows, part, given in self.parts(tall, strip):
            results[rows], *gradients = runner(part, upstream[rows], *given)
            for operand, gradient in zip(learned, gradients[need_slopes:], strict=True):
                operand.add_gradient(rows, gradient)
            if need_slopes:
                if rows == tall and runner.masked:  # masked slopes are no view of anything else
                    strip = part = gradients[0]
                else:
                    part.copy_(gradients[0])
                self.scores.from_slopes(rows, part)
            gradients = given = []  # freed before the next part's are made
        if need_slopes:
            self.scores.add_gradients(tall, strip)


def _spans(start: int, stop: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def _heights(reduction: Reduction, x: Tensor, columns: int, learned: int) -> tuple[int, int]:
    """The rows of a strip, which is one product, and of the parts that the formula takes.

    The strip and a part's temporaries get a third of the budget each. The allocator's gaps and the
    product's own buffers take the rest.
    """
    room, fused = (
        reduction.budget // (3 * columns * x.element_size()),
        reduction.execution == "compiled",
    )
    calls = len(parse(reduction.program).calls)
    temporaries = calls // 4 + learned + 2 if fused else 2 * calls + 3 * learned + 4
    temporaries += 4 * reduction.distances  # the places of near pairs, if many are
    if x.is_cpu:
        strip = max(_CPU_STRIP // columns, _CPU_ROWS)
        part = strip if fused else _CPU_PART // columns
    else:
        part = strip = _ACCELERATOR_STRIP // columns
    part = max(1 + fused, _rounded(min(part, room // temporaries)))
    return max(1, min(strip, room) // part) * part, part


def _rounded(rows: int) -> int:
    """Products are quickest on whole blocks of rows, and threads share them evenly."""
    return rows if rows < 16 else rows // 16 * 16

"""The loop over strips: every row's result, and the gradients of their weighted sum."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from fastgssl.ops.formula.ids import with_float_ids
from fastgssl.ops.formula.operands import Operand, Strips
from fastgssl.ops.formula.program import parse
from fastgssl.ops.formula.scores import DotProducts, SquaredDistances
from fastgssl.ops.formula.step import Runner, Step, all_finite

_CPU_PART = 2**19  # pairs whose temporaries stay in the last-level cache
_CPU_STRIP = 2**22
_CPU_ROWS = 256  # fewer leave a product waiting for memory
_ACCELERATOR_STRIP = 2**26  # pairs enough to hide a launch


class Reduction(NamedTuple):
    """All that a sweep needs besides tensors."""

    program: str
    reduce: str
    distances: bool  # whether the scores are squared distances, or else dot products
    execution: str  # "eager", "traced" where autograd is not to be had, or "compiled"
    budget: int  # the bytes for strips


class Matrices:
    """The strips of scores and of operands. `needs` says which of (x, y, *operands) are learned."""

    def __init__(
        self,
        reduction: Reduction,
        x: Tensor,
        y: Tensor,
        operands: Sequence[Operand],
        needs: Sequence[bool],
    ) -> None:
        if x.is_cpu and reduction.execution == "compiled":
            operands = with_float_ids(reduction.program, operands)
        self.count = len(x)
        self.height, self.part_height = _heights(reduction, x, len(y), sum(needs[2:]))
        self.scores = (SquaredDistances if reduction.distances else DotProducts)(x, y, *needs[:2])
        self.operands = [
            Strips(operand, (len(x), len(y)), self.part_height, need)
            for operand, need in zip(operands, needs[2:], strict=True)
        ]

    def strips(self) -> Iterator[slice]:
        return _spans(0, self.count, self.height)

    def parts(self, tall: slice, strip: Tensor) -> Iterator[tuple[slice, Tensor, list[Tensor]]]:
        """The rows of each part of a strip, its scores, and its operands."""
        for rows in _spans(tall.start, tall.stop, self.part_height):
            part = strip[rows.start - tall.start : rows.stop - tall.start]
            self.scores.to_scores(rows, part)
            yield rows, part, [operand.read(rows, part.dtype) for operand in self.operands]


def sweep(
    reduction: Reduction,
    x: Tensor,
    y: Tensor,
    operands: Sequence[Operand],
    needs: Sequence[bool],
    upstream: Tensor,
    masked: bool = False,
) -> tuple[Tensor, list[Tensor | None]]:
    """The [N] results, and the needed gradients of (x, y, *operands) under `upstream`."""
    step = Step(reduction.program, reduction.reduce, (needs[0] or needs[1], *needs[2:]))
    run = Runner(step, reduction.execution, masked or not x.is_cpu)
    matrices, results = Matrices(reduction, x, y, operands, needs), x.new_empty(len(x))
    scores, learned = matrices.scores, [o for o in matrices.operands if o.gradient is not None]
    for tall in matrices.strips():
        strip = scores.strip(tall)
        for rows, part, given in matrices.parts(tall, strip):
            results[rows], *sums = run(part, upstream[rows], *given)
            for operand, gradient in zip(learned, sums, strict=True):
                operand.add_gradient(rows, gradient)
            if step.needs[0]:
                scores.from_slopes(rows, part)
            del part, given, sums  # before the next ones are made
        if step.needs[0]:
            scores.add_gradients(tall, strip)
        del strip
        run.checking = False  # most formulas that need masks show it in the first strip
    gradients = [*scores.gradients(), *(operand.gradient for operand in matrices.operands)]
    if len(x) > matrices.height and not run.masked and not all_finite(gradients):
        del matrices, scores, learned, gradients
        return sweep(reduction, x, y, operands, needs, upstream, masked=True)
    return results, gradients


def _spans(start: int, stop: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def _heights(reduction: Reduction, x: Tensor, columns: int, learned: int) -> tuple[int, int]:
    """The rows of a strip, which is one product, and of the parts that the formula takes.

    The strip and a part's temporaries get two thirds of the budget. The allocator's gaps and the
    product's own buffers take the rest.
    """
    room = 2 * reduction.budget // (3 * columns * x.element_size())
    calls, fused = len(parse(reduction.program).calls), reduction.execution == "compiled"
    temporaries = 2 * calls + 3 * learned + 4
    temporaries += 4 * reduction.distances  # the places of near pairs, if many are
    if x.is_cpu:
        strip, part = max(_CPU_STRIP // columns, _CPU_ROWS), _CPU_PART // columns
    else:
        strip = part = _ACCELERATOR_STRIP // columns
    strip = max(1, min(strip, room // 3))
    part = max(1 + fused, _rounded(min(part, (room - strip) // temporaries)))
    return max(1, strip // part) * part, part


def _rounded(rows: int) -> int:
    """Products are quickest on whole blocks of rows, and threads share them evenly."""
    return rows if rows < 16 else rows // 16 * 16

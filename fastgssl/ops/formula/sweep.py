"""The loop over strips: every row's result, and the gradients of their weighted sum."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from fastgssl.ops.formula.operands import Operand, Strips
from fastgssl.ops.formula.program import parse
from fastgssl.ops.formula.scores import DotProducts, SquaredDistances
from fastgssl.ops.formula.step import Kind, Step, traced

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


def sweep(
    reduction: Reduction,
    x: Tensor,
    y: Tensor,
    operands: Sequence[Operand],
    needs: Sequence[bool],
    upstream: Tensor,
) -> tuple[Tensor, list[Tensor | None]]:
    """The [N] results, and the gradients of (x, y, *operands) under `upstream`, where needed."""
    count, columns = len(x), len(y)
    height, part_height = _heights(reduction, x, columns, sum(needs[2:]))
    scores = (SquaredDistances if reduction.distances else DotProducts)(x, y, *needs[:2])
    strips = [
        Strips(operand, (count, columns), part_height, need)
        for operand, need in zip(operands, needs[2:], strict=True)
    ]
    learned = [operand for operand in strips if operand.gradient is not None]
    step = Step(reduction.program, reduction.reduce, (needs[0] or needs[1], *needs[2:]))
    run, results = _Runner(step, reduction.execution, x.is_cpu), x.new_empty(count)
    for start in range(0, count, height):
        tall = slice(start, min(start + height, count))
        strip = scores.strip(tall)
        for first in range(start, tall.stop, part_height):
            rows = slice(first, min(first + part_height, tall.stop))
            part = strip[first - start : rows.stop - start]
            scores.to_scores(rows, part)
            results[rows], *gradients = run(
                part, upstream[rows], *(operand.read(rows, x.dtype) for operand in strips)
            )
            for operand, gradient in zip(learned, gradients, strict=True):
                operand.add_gradient(rows, gradient)
            if step.needs[0]:
                scores.from_slopes(rows, part)
        if step.needs[0]:
            scores.add_gradients(tall, strip)
        del strip, part
    return results, [*scores.gradients(), *(operand.gradient for operand in strips)]


def _heights(reduction: Reduction, x: Tensor, columns: int, learned: int) -> tuple[int, int]:
    """The rows of a strip, which is one product, and of the parts that the formula takes."""
    row = columns * x.element_size()
    temporaries = 2 * len(parse(reduction.program).calls) + 3 * learned + 6
    temporaries += 12 * reduction.distances  # the places of near pairs, if all are
    if x.is_cpu:
        part, strip = _CPU_PART // columns, max(_CPU_STRIP // columns, _CPU_ROWS)
    else:
        part = strip = _ACCELERATOR_STRIP // columns
    least = 2 if reduction.execution == "compiled" else 1
    part = max(least, min(part, reduction.budget // (2 * row * temporaries)))
    return max(1, min(strip, reduction.budget // (2 * row)) // part) * part, part


class _Runner:
    """Runs a step, and leaves the gradient of the scores in their place."""

    def __init__(self, step: Step, execution: str, on_cpu: bool) -> None:
        self.step, self.execution = step, execution
        # A CPU can look at the gradients for nothing, and mask them only once that is needed.
        self.masked = not on_cpu

    def __call__(self, scores: Tensor, *others: Tensor) -> Sequence[Tensor]:
        if self.execution != "eager":
            # A size of 1 would be compiled anew, and so would each size of a view's base.
            compile = self.execution == "compiled" and min(scores.shape) > 1
            inputs = [x.contiguous().detach() for x in (scores, *others)]
            return traced(self.step, tuple(map(Kind.of, inputs)), compile)(*inputs)
        results = self.step.run(scores, *others, masked=self.masked)
        if not (self.masked or all(gradient.sum().isfinite() for gradient in results[1:])):
            self.masked = True
            return self(scores, *others)
        if self.step.needs[0]:
            scores.copy_(results.pop(1))
        return results

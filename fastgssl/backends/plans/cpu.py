"""The plans of a CPU."""

import torch

from fastgssl.backends.plans.problem import SOFTMAX_STEPS, Plan, Problem

_STRIP = 2**20  # pairs that stay in the last-level cache
_CELL = 192  # kept pairs are padded to whole squares of this side


def holds_only_gradients(problem: Problem) -> bool:
    """Whether C++ forms the gradients in forward, with no copy of the rows. It has no float64."""
    return problem.step == "scalar_softmax" and problem.dtype != torch.float64


def choose(problem: Problem, spare: int) -> Plan:
    """`spare` is the budget less what every plan needs for the rows."""
    strip = max(problem.columns, min(_STRIP, spare // (4 * problem.itemsize)))
    if problem.step not in SOFTMAX_STEPS:
        return Plan(True, strip)
    if holds_only_gradients(problem) or problem.step == "row_softmax":
        return Plan(True, strip, "gradients", problem.input_elements * problem.itemsize)
    room = max(0, spare - 2 * strip * problem.itemsize)
    whole = (problem.rows + _CELL) * (problem.columns + _CELL) * problem.itemsize
    return Plan(True, strip, "pairs", min(whole, room))

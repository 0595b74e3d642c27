"""The plans of a CPU."""

from fastgssl.backends.plans.problem import SOFTMAX_STEPS, Plan, Problem

_STRIP = 2**20  # pairs that stay in the last-level cache
_TILE = 192  # kept pairs are padded to whole tiles


def choose(problem: Problem, spare: int) -> Plan:
    """`spare` is the budget less what every plan needs for the rows."""
    strip = max(problem.columns, min(_STRIP, spare // (4 * problem.itemsize)))
    if problem.step not in SOFTMAX_STEPS:
        return Plan(True, strip)
    room = max(0, spare - 2 * strip * problem.itemsize)
    whole = (problem.rows + _TILE) * (problem.columns + _TILE) * problem.itemsize
    if problem.step == "row_softmax" and whole > room:
        return Plan(True, strip, "gradients", problem.input_elements * problem.itemsize)
    return Plan(True, strip, "pairs", min(whole, room))

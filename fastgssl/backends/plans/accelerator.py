"""The plans of every device but the CPU."""

from fastgssl.backends.plans.problem import SOFTMAX_STEPS, Plan, Problem

_STRIP = 2**26  # pairs enough to hide a launch
_WIDEST_TILE = 128


def choose(problem: Problem, spare: int) -> Plan:
    """`spare` is the budget less what every plan needs for the rows."""
    strip = max(problem.columns, min(_STRIP, spare // (2 * problem.itemsize)))
    narrow = problem.width <= _WIDEST_TILE
    if problem.step not in SOFTMAX_STEPS:
        return Plan(narrow, strip)
    whole = problem.rows * problem.columns * problem.itemsize
    room = max(0, spare - 2 * min(strip * problem.itemsize, whole))
    if whole <= room:
        return Plan(False, strip, "pairs", whole)
    if narrow:
        return Plan(True, strip)
    if problem.step == "row_softmax":
        return Plan(False, strip, "gradients", problem.input_elements * problem.itemsize)
    return Plan(False, strip, "pairs", room)

"""The cases that need the checkout or its datasets. Those that ship are in fastgssl/bench/cases."""

from fastgssl.bench import registry


def all_cases() -> dict[str, registry.Case]:
    """The shipped cases, and those of every module here."""
    registry.all_cases()
    registry.import_cases(__name__)
    return registry.CASES

"""Options for the commands that must run without typer."""

import argparse
from typing import NoReturn


class UsageError(ValueError):
    exit_code = 2


class Parser(argparse.ArgumentParser):
    """A mistake becomes one line of error, like those of the other commands."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")

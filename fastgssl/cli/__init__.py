"""The `fastgssl` command. This module needs no extra, so that it can say which one is missing."""

import atexit
import gc
import importlib.util
import os
import signal
import sys
import warnings
from collections.abc import Sequence

_NEEDED = ("typer", "rich", "scipy", "sklearn", "pandas", "safetensors", "matplotlib")
_WITHOUT_EXTRAS = ("bench", "info")  # each parses its own options


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A failure is one line on standard error."""
    if arguments is None:
        # The imports to come would have torch's objects searched for garbage again and again.
        # They are thawed at the end, or Triton's bindings would report them as leaks.
        gc.freeze()
        atexit.register(gc.unfreeze)
        arguments = sys.argv[1:]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _run(list(arguments))
    except KeyboardInterrupt as stop:
        _report("stopped", str(stop) or "interrupted")
        return 128 + getattr(stop, "signal", signal.SIGINT)
    except Exception as error:
        if os.environ.get("FASTGSSL_TRACEBACK"):
            raise
        _report("error", _explain(error))
        return getattr(error, "exit_code", 1)


def _run(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        from fastgssl.cli.info import version

        version()
        return 0
    if arguments and arguments[0].lower() in _WITHOUT_EXTRAS:
        return importlib.import_module(f"fastgssl.cli.{arguments[0].lower()}").run(arguments[1:])
    for name in _NEEDED:
        if importlib.util.find_spec(name) is None:
            raise ModuleNotFoundError(name=name)
    from fastgssl.cli.app import run

    return run(arguments)


def _explain(error: Exception) -> str:
    if hasattr(error, "format_message"):  # A usage error, whose class typer keeps private.
        command = getattr(getattr(error, "ctx", None), "command_path", "fastgssl")
        return f"{error.format_message().rstrip('.')} (see {command} --help)"
    if isinstance(error, ModuleNotFoundError) and error.name in (*_NEEDED, "torch_geometric"):
        return f"this needs {error.name}; install it with: pip install 'fastgssl[train]'"
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        return f"out of memory; try a smaller model, --micro-batch or --fanout ({error})"
    if isinstance(error, ValueError | OSError | RuntimeError):
        return str(error)
    return f"{type(error).__name__}: {error} (FASTGSSL_TRACEBACK=1 shows where)"


def _show_warning(
    message: Warning | str, category: type[Warning], *_: object, **__: object
) -> None:
    _report("note" if category.__name__ == "Note" else "warning", str(message))


def _report(kind: str, message: str) -> None:
    rank = os.environ.get("RANK", "0")
    if rank == "0" or kind == "error":
        origin = "" if rank == "0" else f" in process {rank}"
        # In one write, as the processes of a run share the stream.
        sys.stderr.write(f"{kind}{origin}: {' '.join(message.splitlines())}\n")
        sys.stderr.flush()

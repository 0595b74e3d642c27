"""`fastgssl info`. It needs no extra."""

import contextlib
import platform
from collections.abc import Sequence
from importlib import metadata

import torch

import fastgssl
from fastgssl.backends import selection
from fastgssl.backends.cpp import library
from fastgssl.cli.plain_parser import Parser

_PACKAGES = ("numpy", "triton", "torch_geometric")


def run(arguments: Sequence[str]) -> int:
    parser = Parser(prog="fastgssl info", description=info.__doc__)
    with contextlib.suppress(SystemExit):  # argparse raises it once it has printed the help
        parser.parse_args(arguments)
        info()
    return 0


def version() -> None:
    print(f"fastgssl {fastgssl.__version__}")


def info() -> None:
    """List versions, the instruction set, threads, and each backend with why it cannot run."""
    cpu, gpus = torch.device("cpu"), range(torch.cuda.device_count())
    built = selection.unavailable("cpp", cpu, torch.float32) is None
    rows = {
        "fastgssl": fastgssl.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": torch.__version__,
        **{package: _installed(package) for package in _PACKAGES},
        "instruction set": library.instruction_set() if built else "none",
        "threads": torch.get_num_threads(),
        "gpus": ", ".join(torch.cuda.get_device_name(gpu) for gpu in gpus) or "none",
    }
    for name in selection.BACKENDS:
        device = torch.device("cuda") if gpus and name == "triton" else cpu
        reason = selection.unavailable(name, device, torch.float32)
        rows[f"backend {name}"] = "available" if reason is None else f"unavailable: {reason}"
    for name, value in rows.items():
        print(f"{name:<17}{value}")


def _installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"

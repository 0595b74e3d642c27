"""`python -m bench`: `fastgssl bench` with the project's own cases too, and with charts."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from bench import plots
from bench.cases import all_cases
from fastgssl.bench import contender_files, page, results
from fastgssl.bench.registry import chosen_cases
from fastgssl.bench.sweep import Sweep
from fastgssl.cli import bench as command


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="list the cases and their contenders")
    sweep = commands.add_parser("sweep", help="measure every combination of the given values")
    command.add_sweep_options(sweep)
    sweep.add_argument("--out", type=Path, default=Path("runs/bench/sweep.json"))
    sweep.add_argument("--pictures", type=Path, help="their folder (default: beside --out)")
    sweep.set_defaults(device="cpu")
    commands.add_parser("show", help="print a result file").add_argument("file", type=Path)
    compare = commands.add_parser("compare", help="print what changed between two result files")
    compare.add_argument("before", type=Path)
    compare.add_argument("after", type=Path)
    return parser


def _sweep(options: argparse.Namespace) -> None:
    if options.contenders:
        contender_files.load(options.contenders)
    cells = command.cells(chosen_cases(options.cases or ["ops"]), options)
    sweep = Sweep(options.out, resume=options.resume)
    sweep.run(cells)
    command.show(sweep.records)
    folder = options.pictures or options.out.parent
    pictures = plots.draw(sweep.records, folder)
    page.write(folder / f"{options.out.stem}.html", sweep.hardware, sweep.records)
    print(f"wrote {options.out}, and in {folder} a report and {len(pictures)} pictures")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    all_cases()
    try:
        if options.command == "list":
            command.show_cases()
        elif options.command == "sweep":
            _sweep(options)
        elif options.command == "show":
            command.show(results.read(options.file)[1])
        else:
            command.show_comparison(options.before, options.after)
    except (ValueError, OSError, RuntimeError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()

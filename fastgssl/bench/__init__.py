"""The benchmark behind `fastgssl bench`. A file given to `--contenders` uses the names here."""

from fastgssl.bench.registry import Case, Shape, Work, contender

__all__ = ["Case", "Shape", "Work", "contender"]

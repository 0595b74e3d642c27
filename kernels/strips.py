"""What the kernels between two of the vendor's matrix products share.

A strip holds the float32 products of some rows of x with some rows of y. Its own rows are padded
to a multiple of 16, so that loads are wide at any size, and the padding may hold anything. A
program owns a panel, `height` rows by `columns`, and goes down it a tile at a time. Whatever it
sums along rows or columns goes to a slot of its own, so there are no atomics.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from fastgssl.kernels.blocks import Block, block, load, load_rows, program, store_rows
from fastgssl.kernels.tile_loop import Tile

ALIGNMENT = tl.constexpr(16)
SLOPE_GAIN = tl.constexpr(2048.0)  # takes slopes of 1 / M to 16 into the range of float16


class Layout(NamedTuple):
    """The compile-time shape of a panel."""

    rows: tl.constexpr  # of a tile
    columns: tl.constexpr
    height: tl.constexpr
    width: tl.constexpr = tl.constexpr(0)  # of x and y, for kernels that read them
    form: tl.constexpr = tl.constexpr(0)  # the step's own constants


class Strip(NamedTuple):
    """Rows top:bottom of x against rows left:right of y."""

    top: tl.tensor
    bottom: tl.tensor
    left: tl.tensor
    right: tl.tensor
    stride: tl.tensor


class Panel(NamedTuple):
    """What one program owns. It is the `down`-th from the top and the `across`-th from the left."""

    top: tl.tensor
    bottom: tl.tensor
    column: tl.tensor  # its first, counted from the strip's left
    down: tl.tensor
    across: tl.tensor


@triton.jit
def padded(count: tl.tensor) -> tl.tensor:
    return tl.cdiv(count, ALIGNMENT) * ALIGNMENT


@triton.jit
def panel_of(strip: Strip, layout: tl.constexpr) -> Panel:
    panels = tl.cdiv(strip.right - strip.left, layout.columns)
    down, across = program() // panels, program() % panels
    top = strip.top + down * layout.height
    bottom = tl.minimum(top + layout.height, strip.bottom)
    return Panel(top, bottom, across * layout.columns, down, across)


@triton.jit
def _places(strip: Strip, rows: Block, column: tl.tensor, SIZE: tl.constexpr) -> tl.tuple:
    at = column + tl.arange(0, SIZE).to(tl.int64)
    return Block(rows.at - strip.top, rows.mask), Block(at, at < strip.stride)


@triton.jit
def _scale_of(scale: tl.tensor, where: Block) -> tl.tensor:
    return tl.full(where.at.shape, 1.0, tl.float32) if scale is None else load(scale, where)


@triton.jit
def load_tile(
    products: tl.tensor,
    scales: tl.tuple,
    strip: Strip,
    rows: Block,
    column: tl.tensor,
    SIZE: tl.constexpr,
) -> Tile:
    """A tile as the tile loop would form it: absent pairs are 0. Either scale may be None."""
    columns = block(strip.left + column, strip.right, SIZE)
    places = _places(strip, rows, column, SIZE)
    stored = load_rows(products, places[0], places[1], strip.stride)
    values = tl.where(columns.mask[None, :], stored, 0.0)
    row_scale, column_scale = _scale_of(scales[0], rows), _scale_of(scales[1], columns)
    return Tile(values, row_scale, column_scale, rows, columns, strip.left + column)


@triton.jit
def store_tile(
    out: tl.tensor, strip: Strip, rows: Block, column: tl.tensor, values: tl.tensor
) -> None:
    """Write to a buffer that is laid out as the strip is."""
    places = _places(strip, rows, column, values.shape[1])
    store_rows(out, places[0], places[1], strip.stride, values)

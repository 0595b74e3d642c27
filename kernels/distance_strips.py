"""Kernels of the distance between all pairs of points, on strips of the vendor's product.

One kernel turns products into values and slopes. It takes a near pair's distance from differences,
and keeps that pair's slope out of the gradient products: the slope goes where the product was, its
tile is flagged, and a second kernel adds the pair's gradient from differences too.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from fastgssl.kernels.blocks import (
    Block,
    any_of,
    block,
    first_lane,
    kernel,
    load,
    load_rows,
    load_scalar,
    store,
    store_rows,
)
from fastgssl.kernels.distances import (
    ABSENT,
    Operands,
    Points,
    expanded_squares,
    kernel_of,
    squared_distance,
    weights_of,
)
from fastgssl.kernels.rows import slice_of
from fastgssl.kernels.strips import Strip, load_tile, padded, panel_of, store_tile
from fastgssl.kernels.tile_loop import Tile

_FLAGS = tl.constexpr(128)  # that are searched at once


class Values(NamedTuple):
    """Where the values go. Any may be None."""

    totals: tl.tensor  # [panels across, rows]
    matrix: tl.tensor  # of all pairs
    strip: tl.tensor


class Slopes(NamedTuple):
    """Where the slopes go, if `high` is not None. Half precision keeps the remainder in `low`."""

    high: tl.tensor
    low: tl.tensor
    row_sums: tl.tensor  # [panels across, rows]
    column_sums: tl.tensor  # [panels down, columns]
    flags: tl.tensor  # [tiles down, panels across]: whether a tile has a near pair


@triton.jit
def _from_differences(
    squares: tl.tensor, near: tl.tensor, tile: Tile, data: Operands, layout: tl.constexpr
) -> tl.tensor:
    """Mend the near pairs, one of each row at a time."""
    lanes, lane = tl.arange(0, layout.columns)[None, :], first_lane(near)
    while tl.min(lane) < layout.columns:
        chosen = Block(tile.first + lane, lane < layout.columns)
        exact = squared_distance(data.x.given, tile.rows, data.y.given, chosen, layout.width)
        squares = tl.where(lanes == lane[:, None], exact[:, None], squares)
        lane = first_lane(near & (lanes > lane[:, None]))
    return squares


@triton.jit
def _present(tile: Tile, data: Operands, layout: tl.constexpr) -> tl.tensor:
    """A strip may hold several small batches, whose points do not meet."""
    present = tile.rows.mask[:, None]
    if layout.form.batches == "paired":
        row_batches = tile.rows.at.to(tl.int32) // data.row_count.to(tl.int32)
        column_batches = tile.columns.at.to(tl.int32) // data.column_count.to(tl.int32)
        present = present & (row_batches[:, None] == column_batches[None, :])
    return present


@kernel
def distances_of_strip(
    products: tl.tensor,
    x: Points,
    y: Points,
    bandwidths: tl.tensor,
    weights: tl.tensor,
    out: Values,
    slopes_out: Slopes,
    top: tl.int64,
    bottom: tl.int64,
    left: tl.int64,
    right: tl.int64,
    row_count: tl.int64,
    column_count: tl.int64,
    row_set: tl.int64,
    column_set: tl.int64,
    layout: tl.constexpr,
) -> None:
    strip = Strip(top, bottom, left, right, padded(right - left))
    panel = panel_of(strip, layout)
    data = Operands(x, y, bandwidths, weights, None, row_count, column_count, row_set, column_set)
    column_sums = tl.zeros([layout.rows, layout.columns], tl.float32)
    for first in range(panel.top, panel.bottom, layout.rows):
        rows = block(first, panel.bottom, layout.rows)
        slots = Block(panel.across * (bottom - top) + rows.at - top, rows.mask)
        tile = load_tile(products, (None, None), strip, rows, panel.column, layout.columns)
        squares, margins = expanded_squares(tile, data, layout)
        present = _present(tile, data, layout)
        squares, near = tl.where(present, squares, ABSENT), present & (margins < 0)
        flagged = any_of(near)
        if flagged:
            squares = _from_differences(squares, near, tile, data, layout)
        values, slopes = kernel_of(squares, data, layout)
        if out.totals is not None:
            store(out.totals, slots, tl.sum(values, 1))
        if out.matrix is not None:
            store_rows(out.matrix, rows, tile.columns, column_count, values)
        if out.strip is not None:
            store_tile(out.strip, strip, rows, panel.column, values)
        if slopes_out.high is not None:
            if layout.form.weights != "none":
                slopes *= weights_of(tile, data, layout)
            if flagged:
                store_tile(products, strip, rows, panel.column, tl.where(near, slopes, 0.0))
            place = (first - top) // layout.rows * tl.cdiv(right - left, layout.columns)
            store(
                slopes_out.flags, block(place + panel.across, place + panel.across + 1, 1), flagged
            )
            slopes = tl.where(near, 0.0, slopes)
            high = slopes.to(slopes_out.high.dtype.element_ty)
            store_tile(slopes_out.high, strip, rows, panel.column, high)
            if slopes_out.low is not None:
                store_tile(slopes_out.low, strip, rows, panel.column, slopes - high.to(tl.float32))
            store(slopes_out.row_sums, slots, tl.sum(slopes, 1))
            column_sums += slopes
    if slopes_out.high is not None:
        columns = block(panel.column, right - left, layout.columns)
        places = Block(panel.down * (right - left) + columns.at, columns.mask)
        store(slopes_out.column_sums, places, tl.sum(column_sums, 0))


@triton.jit
def _add_differences(
    total: tl.tensor,
    slopes: tl.tensor,
    points: tl.tensor,
    others: tl.tensor,
    first: tl.tensor,
    part: Block,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """total[i] + the sum of slopes[i, j] (others[first + j] - points[i]), over slopes not 0."""
    lanes, lane = tl.arange(0, slopes.shape[1])[None, :], first_lane(slopes != 0)
    while tl.min(lane) < slopes.shape[1]:
        chosen = Block(first + lane, lane < slopes.shape[1])
        slope = tl.sum(tl.where(lanes == lane[:, None], slopes, 0.0), 1)
        differences = load_rows(others, chosen, part, WIDTH).to(tl.float32) - points
        total = tl.fma(differences, slope[:, None], total)
        lane = first_lane((slopes != 0) & (lanes > lane[:, None]))
    return total


@kernel
def add_near_gradients(
    slopes: tl.tensor,
    flags: tl.tensor,
    points: tl.tensor,
    others: tl.tensor,
    gradient: tl.tensor,
    top: tl.int64,
    bottom: tl.int64,
    left: tl.int64,
    right: tl.int64,
    OF_COLUMNS: tl.constexpr,
    layout: tl.constexpr,
    shape: tl.constexpr,
) -> None:
    """A program owns some features of `layout.rows` of the strip's rows, or of its columns."""
    number, part = slice_of(shape)
    stride, panels = padded(right - left), tl.cdiv(right - left, layout.columns)
    if OF_COLUMNS:
        local, origin = block(number * layout.rows, right - left, layout.rows), left
        flags, step = flags + number * layout.rows // layout.columns, panels
        tiles = tl.cdiv(bottom - top, layout.rows)
    else:
        local, origin = block(number * layout.rows, bottom - top, layout.rows), top
        flags, step, tiles = flags + number * panels, 1, panels
    own = Block(origin + local.at, local.mask)
    found = tl.zeros([_FLAGS], tl.int8)
    for first in range(0, tiles, _FLAGS):
        places = block(first, tiles, _FLAGS)
        found |= load(flags, Block(places.at * step, places.mask))
    if any_of(found):
        given = load_rows(points, own, part, shape.width).to(tl.float32)
        total = load_rows(gradient, own, part, shape.width)
        for which in range(0, tiles):
            tile = tl.cast(which, tl.int64)
            if load_scalar(flags + tile * step) != 0:
                if OF_COLUMNS:
                    met = block(tile * layout.rows, bottom - top, layout.rows)
                    near = tl.trans(load_rows(slopes, met, local, stride))
                    start = top + tile * layout.rows
                else:
                    met = block(tile * layout.columns, right - left, layout.columns)
                    near = load_rows(slopes, local, met, stride)
                    start = left + tile * layout.columns
                total = _add_differences(total, near, given, others, start, part, shape.width)
        store_rows(gradient, own, part, shape.width, total)

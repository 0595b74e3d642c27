"""Kernels of the distance between all pairs of points, on the tile loop.

Squared distances come from the expansion |x|^2 + |y|^2 - 2 x.y of centred points. A tile that
holds a near pair takes that pair's distance and gradient from differences of the points as given.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from fastgssl.kernels.blocks import (
    Block,
    any_of,
    features,
    kernel,
    load,
    load_rows,
    load_scalar,
    store,
    store_rows,
)
from fastgssl.kernels.elementwise import LOG2E
from fastgssl.kernels.planes import Planes
from fastgssl.kernels.tile_loop import (
    Share,
    Tile,
    load_piece,
    scores_of,
    share_of,
    store_gradient,
    sweep,
)

ABSENT = tl.constexpr(float("inf"))  # the squared distance of a pair that is left out
_TINY = tl.constexpr(2.0**-126)  # GPUs flush smaller squares to zero
_PART = tl.constexpr(32)  # features in one step of a distance from differences


class Points(NamedTuple):
    """Points as given, the operand of the product, and the squared norms of the operand."""

    given: tl.tensor
    planes: Planes
    norms: tl.tensor


class Form(NamedTuple):
    """What is computed from the distances, fixed at compile time."""

    kernel: tl.constexpr
    bandwidths: tl.constexpr  # how many
    near: tl.constexpr
    distinct: tl.constexpr  # pairs within one set are left out
    batches: tl.constexpr  # "paired", x[b] with y[b]; all x with y[b], "crossed" or "triangle"
    weights: tl.constexpr  # "none", or laid out by "rows" or by "columns"
    single: tl.constexpr  # every set is one point


class Results(NamedTuple):
    """Any may be None."""

    totals: tl.tensor
    gradient: tl.tensor
    matrix: tl.tensor


class Operands(NamedTuple):
    """The counts are those of one batch. Sets hold `row_set` and `column_set` points."""

    x: Points
    y: Points
    bandwidths: tl.tensor
    weights: tl.tensor
    matrix: tl.tensor
    row_count: tl.tensor
    column_count: tl.tensor
    row_set: tl.tensor
    column_set: tl.tensor


@triton.jit
def kernel_of(squares: tl.tensor, data: Operands, plan: tl.constexpr) -> tl.tuple:
    """k, and the slope c for which its gradient with respect to x is c (y - x)."""
    if plan.form.kernel == "rbf":
        argument, inverse = squares, 1.0
    else:
        argument = tl.sqrt(squares)
        inverse = tl.where(squares < _TINY, 0.0, tl.rsqrt(squares))
    if plan.form.kernel == "energy":
        value, slope = tl.where(squares == ABSENT, 0.0, -argument), inverse
    else:
        value, slope = tl.zeros_like(squares), tl.zeros_like(squares)
        for which in range(plan.form.bandwidths):
            rate = 1.0 / load_scalar(data.bandwidths + tl.cast(which, tl.int64))
            if plan.form.kernel == "rbf":
                rate *= rate
                term = tl.exp2(argument * (rate * (-0.5 * LOG2E)))
            else:
                term = tl.exp2(argument * (rate * -LOG2E))
            value = tl.fma(term, 1.0 / plan.form.bandwidths, value)
            slope = tl.fma(term, rate / plan.form.bandwidths, slope)
        slope *= inverse
    return value, slope


@triton.jit
def squared_distance(
    x: tl.tensor, rows: Block, y: tl.tensor, others: Block, WIDTH: tl.constexpr
) -> tl.tensor:
    """|x[i] - y[j]|^2 from differences, for pairs of whole rows."""
    total = tl.zeros([rows.at.shape[0], _PART], tl.float32)
    for start in range(0, WIDTH, _PART):
        part = features(start, WIDTH, _PART)
        difference = load_rows(x, rows, part, WIDTH).to(tl.float32)
        difference -= load_rows(y, others, part, WIDTH).to(tl.float32)
        total = tl.fma(difference, difference, total)
    return tl.sum(total, 1)


@triton.jit
def _differences(tile: Tile, data: Operands, feature: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    x = load(data.x.given, Block(tile.rows.at * WIDTH + feature, tile.rows.mask))
    y = load(data.y.given, Block(tile.columns.at * WIDTH + feature, tile.columns.mask))
    return y[None, :] - x[:, None]


@triton.jit
def _add_near_gradient(
    total: tl.tensor,
    start: tl.tensor,
    slopes: tl.tensor,
    tile: Tile,
    data: Operands,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    lanes = tl.arange(0, total.shape[1])[None, :]
    for lane in range(0, tl.minimum(WIDTH - start, total.shape[1]).to(tl.int32)):
        column = tl.sum(slopes * _differences(tile, data, start + lane, WIDTH), 1)
        total += tl.where(lanes == lane, column[:, None], 0.0)
    return total


@triton.jit
def _sets(tile: Tile, data: Operands, plan: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The int32 number of each row's set, and of each column's."""
    rows, columns = tile.rows.at.to(tl.int32), tile.columns.at.to(tl.int32)
    if not plan.form.single:
        rows //= data.row_set.to(tl.int32)
        columns //= data.column_set.to(tl.int32)
    return rows, columns


@triton.jit
def weights_of(tile: Tile, data: Operands, plan: tl.constexpr) -> tl.tensor:
    rows, columns = tile.rows, tile.columns
    if not plan.form.single:
        row_sets, column_sets = _sets(tile, data, plan)
        rows = Block(row_sets.to(tl.int64), rows.mask)
        columns = Block(column_sets.to(tl.int64), columns.mask)
    if plan.form.weights == "rows":
        weights = load_rows(data.weights, rows, columns, data.column_count // data.column_set)
    else:
        weights = tl.trans(load_rows(data.weights, columns, rows, data.row_count // data.row_set))
    return weights.to(tl.float32)


@triton.jit
def expanded_squares(tile: Tile, data: Operands, plan: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Squared distances from the products, and margins that are negative for near pairs."""
    column_norms = tl.where(tile.columns.mask, load(data.y.norms, tile.columns), ABSENT)
    norms = load(data.x.norms, tile.rows)[:, None] + column_norms[None, :]
    squares = tl.fma(scores_of(tile), -2.0, norms)
    if plan.form.distinct:
        row_sets, column_sets = _sets(tile, data, plan)
        squares = tl.where(row_sets[:, None] == column_sets[None, :], ABSENT, squares)
    return squares, tl.fma(norms, -plan.form.near, squares)


@triton.jit
def _distance_step(
    tile: Tile, state: tl.tuple, gradient: tl.tuple, data: Operands, plan: tl.constexpr
) -> tl.tuple:
    """The state is each row's sum of k, in float64, and its sum of the far pairs' slopes."""
    total, slope_sum = state
    head, tail = gradient
    squares, margins = expanded_squares(tile, data, plan)
    weights = 1.0 if plan.form.weights == "none" else weights_of(tile, data, plan)
    if tl.min(margins) < 0:
        exact = tl.zeros_like(squares)
        for feature in range(plan.width):
            difference = _differences(tile, data, feature, plan.width)
            exact = tl.fma(difference, difference, exact)
        if plan.gradient:
            near_values, near_slopes = kernel_of(tl.where(margins < 0, exact, ABSENT), data, plan)
            total += tl.sum(near_values, 1).to(tl.float64)
            near_slopes *= weights
            head = _add_near_gradient(head, 0, near_slopes, tile, data, plan.width)
            if plan.tail:
                tail = _add_near_gradient(tail, plan.head, near_slopes, tile, data, plan.width)
        squares = tl.where(margins < 0, ABSENT if plan.gradient else exact, squares)
    values, slopes = kernel_of(squares, data, plan)
    if data.matrix is not None:
        store_rows(data.matrix, tile.rows, tile.columns, data.column_count, values)
    slopes *= weights
    state = (total + tl.sum(values, 1).to(tl.float64), slope_sum + tl.sum(slopes, 1))
    return state, (head, tail), slopes


@triton.jit
def _less_own_point(
    total: tl.tensor, x: Planes, rows: Block, start: tl.tensor, slope: tl.tensor, plan: tl.constexpr
) -> tl.tensor:
    """From the sum of c y to the sum of c (y - x)."""
    high, low = load_piece(x, rows, start, total.shape[1], plan)
    point = high.to(tl.float32) + low.to(tl.float32)
    return tl.fma(point, -(slope * load(x.scale, rows))[:, None], total)


@kernel
def reduce_distances(
    x: Points,
    y: Points,
    bandwidths: tl.tensor,
    weights: tl.tensor,
    out: Results,
    row_count: tl.int64,
    column_count: tl.int64,
    splits: tl.int64,
    first_batch: tl.int64,
    row_set: tl.int64,
    column_set: tl.int64,
    plan: tl.constexpr,
) -> None:
    share = share_of(row_count, column_count, splits, plan)
    rows, last, batch = share.rows, share.last, first_batch + share.batch
    if plan.form.batches == "paired":
        rows = Block(batch * row_count + rows.at, rows.mask)
    if plan.form.batches == "triangle":  # set b of y meets only the sets of x before it
        rows = Block(rows.at, rows.mask & (rows.at < batch * column_count))
        last = tl.where(any_of(rows.mask), last, 0)
    origin = batch * column_count
    share = Share(rows, origin + share.first, origin + last, share.slots, batch)
    data = Operands(
        x, y, bandwidths, weights, out.matrix, row_count, column_count, row_set, column_set
    )
    state = (tl.zeros([plan.rows], tl.float64), tl.zeros([plan.rows], tl.float32))
    state, gradient = sweep(x.planes, y.planes, share, _distance_step, state, data, plan)
    if out.totals is not None:
        store(out.totals, share.slots, tl.where(rows.mask, state[0], 0))
    if plan.gradient:
        head, tail = gradient
        head = _less_own_point(head, x.planes, rows, 0, state[1], plan)
        if plan.tail:
            tail = _less_own_point(tail, x.planes, rows, plan.head, state[1], plan)
        store_gradient(out.gradient, share, (head, tail), plan)

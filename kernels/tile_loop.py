"""The loop that every pairwise kernel shares.

A program owns a block of rows of x and sweeps over tiles of y. For each tile it forms x y^T on
tensor cores and calls the elementwise step, which updates its own state and returns coefficients
C. If a gradient is wanted, C y is added to it. The gradient of y is a second sweep with the sides
exchanged, so every result has one owner.

A program holds `head + tail` features, two powers of two, so that a width of 96 is not padded to
128. A sweep without a gradient may loop over a wider row. Other wide rows go to `strips.py`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from fastgssl.kernels.blocks import Block, block, features, load, load_rows, program, store_rows
from fastgssl.kernels.elementwise import float16_pair, float16_range
from fastgssl.kernels.planes import Planes

DEPTH = tl.constexpr(64)  # features in one step of a looped product


class Plan(NamedTuple):
    """The compile-time shape of a sweep."""

    rows: tl.constexpr
    columns: tl.constexpr
    stages: tl.constexpr  # tiles in flight
    width: tl.constexpr
    stride: tl.constexpr  # of the planes, whose rows are padded with zeros
    head: tl.constexpr
    tail: tl.constexpr
    looped: tl.constexpr
    gradient: tl.constexpr
    form: tl.constexpr = tl.constexpr(0)  # the step's own constants


class Share(NamedTuple):
    """What one program owns."""

    rows: Block
    first: tl.tensor  # of the rows of y
    last: tl.tensor
    slots: Block  # its rows in results shaped [batches, splits, rows]
    batch: tl.tensor


class Tile(NamedTuple):
    """What a step is given. `products` lacks the two scales."""

    products: tl.tensor
    row_scale: tl.tensor
    column_scale: tl.tensor
    rows: Block
    columns: Block
    first: tl.tensor  # of the columns


@triton.jit
def share_of(
    row_count: tl.tensor, column_count: tl.tensor, splits: tl.tensor, plan: tl.constexpr
) -> Share:
    """Programs count through blocks of rows, then splits of y, then batches."""
    blocks = tl.cdiv(row_count, plan.rows)
    rows = block(program() % blocks * plan.rows, row_count, plan.rows)
    part = program() // blocks
    span = tl.cdiv(tl.cdiv(column_count, plan.columns), splits)
    first = part % splits * span * plan.columns
    last = tl.minimum(first + span * plan.columns, column_count)
    slots = Block(part * row_count + rows.at, rows.mask)
    return Share(rows, first, last, slots, part // splits)


@triton.jit
def scores_of(tile: Tile) -> tl.tensor:
    """The scaled products. They round alike when the sides are exchanged, as the shifts need."""
    return tile.products * (tile.row_scale[:, None] * tile.column_scale[None, :])


@triton.jit
def load_piece(
    x: Planes, rows: Block, start: tl.tensor, SIZE: tl.constexpr, plan: tl.constexpr
) -> tl.tuple:
    """SIZE features of some rows, as a tuple of one or two planes."""
    part = features(start, plan.stride, SIZE)
    piece = (load_rows(x.high, rows, part, plan.stride),)
    if x.low is not None:
        piece = (piece[0], load_rows(x.low, rows, part, plan.stride))  # type: ignore[assignment]
    return piece


@triton.jit
def _multiply(a: tl.tuple, b: tl.tuple, total: tl.tensor) -> tl.tensor:
    """total + a b. Tensor cores truncate what they add, so the small terms go first."""
    if len(a) == 2:
        total = tl.dot(a[1], b[0], total)
    if len(b) == 2:
        total = tl.dot(a[0], b[1], total)
    return tl.dot(a[0], b[0], total)


@triton.jit
def _add_products(total: tl.tensor, x: tl.tuple, y: tl.tuple) -> tl.tensor:
    """total + x y^T."""
    columns = (tl.trans(y[0]),)
    if len(y) == 2:
        columns = (columns[0], tl.trans(y[1]))  # type: ignore[assignment]
    if len(x) == 2:
        total += _multiply(x, columns, tl.zeros_like(total))
    else:
        total = _multiply(x, columns, total)
    return total


@triton.jit
def _round(values: tl.tensor, largest: tl.tensor, x: Planes) -> tuple[tl.tuple, tl.tensor]:
    """Coefficients in the format of `x`. Float16 ones are scaled by each row's largest so far."""
    if x.high.dtype.element_ty == tl.bfloat16:
        rounded = (values.to(tl.bfloat16),)
    else:
        largest = tl.maximum(largest, tl.max(tl.abs(values), 1))
        rounded = float16_pair(values * float16_range(largest)[0][:, None])
        if x.low is None:
            rounded = (rounded[0],)
    return rounded, largest


@triton.jit
def _add_gradient(
    total: tl.tensor, rounded: tl.tuple, largest: tl.tensor, y: tl.tuple
) -> tl.tensor:
    """At float32's accuracy, a long sum must not pass through the tensor cores."""
    up, down = float16_range(largest[:, None])
    if len(rounded) == 2:
        total = tl.fma(_multiply(rounded, y, tl.zeros_like(total)), down, total)
    elif y[0].dtype == tl.float16:
        total = _multiply(rounded, y, total * up) * down
    else:
        total = _multiply(rounded, y, total)
    return total


@triton.jit
def sweep(
    x: Planes,
    y: Planes,
    share: Share,
    STEP: tl.constexpr,
    state: tl.tuple,
    data: tl.tuple,
    plan: tl.constexpr,
) -> tuple[tl.tuple, tl.tuple]:
    """Run `state, gradient, C = STEP(tile, state, gradient, data, plan)` over a program's share.

    Returns the state and the gradient, a tuple (head, tail). A step must zero C in absent columns.
    """
    rows = share.rows
    row_scale, largest = load(x.scale, rows), tl.zeros([plan.rows], tl.float32)
    head = tl.zeros([plan.rows, plan.head], tl.float32)
    tail = tl.zeros([plan.rows, plan.tail if plan.tail else 1], tl.float32)
    if not plan.looped:
        x_head = load_piece(x, rows, 0, plan.head, plan)
        if plan.tail:
            x_tail = load_piece(x, rows, plan.head, plan.tail, plan)
    for first in tl.range(share.first, share.last, plan.columns, num_stages=plan.stages):
        columns = block(first, share.last, plan.columns)
        column_scale = load(y.scale, columns)
        products = tl.zeros([plan.rows, plan.columns], tl.float32)
        if plan.looped:
            for start in range(0, plan.stride, DEPTH):
                x_part = load_piece(x, rows, start, DEPTH, plan)
                y_part = load_piece(y, columns, start, DEPTH, plan)
                products = _add_products(products, x_part, y_part)
        else:
            y_head = load_piece(y, columns, 0, plan.head, plan)
            if plan.tail:
                y_tail = load_piece(y, columns, plan.head, plan.tail, plan)
            products = _add_products(products, x_head, y_head)
            if plan.tail:
                products = _add_products(products, x_tail, y_tail)
        tile = Tile(products, row_scale, column_scale, rows, columns, first)
        state, gradient, coefficients = STEP(tile, state, (head, tail), data, plan)
        if plan.gradient:
            rounded, largest = _round(coefficients * column_scale[None, :], largest, x)
            head = _add_gradient(gradient[0], rounded, largest, y_head)
            if plan.tail:
                tail = _add_gradient(gradient[1], rounded, largest, y_tail)
    return state, (head, tail)


@triton.jit
def store_gradient(out: tl.tensor, share: Share, gradient: tl.tuple, plan: tl.constexpr) -> None:
    head = features(0, plan.width, plan.head)
    store_rows(out, share.slots, head, plan.width, gradient[0])
    if plan.tail:
        tail = features(plan.head, plan.width, plan.tail)
        store_rows(out, share.slots, tail, plan.width, gradient[1])

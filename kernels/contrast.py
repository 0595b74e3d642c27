"""All that surrounds the sweep of a softmax loss: scales, positives, losses, weights and gradients.

A small call is bound by its launches, so each kernel here serves both sides: the first programs
own rows of x, and the others rows of y. `sums` is the primitive's [4, N + M] matrix. Without y,
its count is 0 and x stands in for it.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from fastgssl.kernels.blocks import (
    Block,
    block,
    features,
    kernel,
    load,
    load_rows,
    load_scalar,
    only_if,
    program,
    store,
    store_rows,
)
from fastgssl.kernels.elementwise import (
    LOWEST,
    exp,
    float16_pair,
    float16_range,
    mantissa,
    power_of_two,
    raise_shift,
    softplus,
)
from fastgssl.kernels.pairwise import Side, Sums
from fastgssl.kernels.planes import Planes
from fastgssl.kernels.rows import dot_rows

VECTOR = tl.constexpr(1024)  # rows in one step of a program that reads only vectors
_SLOTS = tl.constexpr(16)  # partial sums that are merged at once
_SCALE, _SHIFT, _TOTAL, _POSITIVE = map(tl.constexpr, range(4))


class Form(NamedTuple):
    """The loss, fixed at compile time. `name` is "parts", "margins" or "losses"."""

    name: tl.constexpr
    normalize: tl.constexpr
    columns: tl.constexpr
    triangle: tl.constexpr
    scalar: tl.constexpr


class Rows(NamedTuple):
    """One side as given, and what is made of it for the sweep. `ids` is None if it has its own."""

    given: tl.tensor
    operand: Planes
    ids: tl.tensor


class Weights(NamedTuple):
    """What backward makes of the upstream gradient. All but `factor` are near 1."""

    rows: Side
    columns: Side
    positives: tl.tensor  # [N]
    factor: tl.tensor  # 0-d


class Gradient(NamedTuple):
    """One side's rows, the sweep's [parts, rows, D] sums, and the result, which may be None."""

    given: tl.tensor
    parts: tl.tensor
    operand_scale: tl.tensor  # None unless the parts come from strips
    out: tl.tensor


class _Table(NamedTuple):
    sums: tl.tensor
    count: tl.tensor
    other_count: tl.tensor
    offset: tl.tensor


@triton.jit
def _entry(table: _Table, which: tl.constexpr, start: tl.tensor, rows: Block) -> Block:
    return Block(which * (table.count + table.other_count) + start + rows.at, rows.mask)


@triton.jit
def _read(table: _Table, which: tl.constexpr, start: tl.tensor, rows: Block) -> tl.tensor:
    return load(table.sums, _entry(table, which, start, rows))


@triton.jit
def _positive_of(table: _Table, rows: Block, form: tl.constexpr) -> Block:
    columns = table.count if form.triangle else table.other_count
    at = rows.at + table.offset
    return only_if(Block(tl.where(at < columns, at, at - columns), rows.mask), table.offset >= 0)


@triton.jit
def _unit_scale(temperature: tl.tensor, constant: tl.tensor) -> tl.tensor:
    """The scale of a row of norm 1. The host has worked out a `constant` one."""
    if temperature is None:
        scale = tl.zeros([], tl.float32) + constant
    else:
        value = load_scalar(temperature)
        scale = tl.div_rn(1.0, tl.sqrt_rn(tl.where(value > 0, value, float("nan"))))
    return scale


@triton.jit
def _store_operand(
    x: Rows,
    rows: Block,
    unit: tl.tensor,
    STRIDE: tl.constexpr,
    form: tl.constexpr,
    shape: tl.constexpr,
) -> tl.tensor:
    """Returns the rows' scales. An operand is its row times a power of two, which is exact.

    In the rows' own dtype, that power leaves all rows with scales within a factor of two, so that
    one strip of slopes can serve the gradients of both sides.
    """
    squares = tl.zeros([shape.rows, shape.features], tl.float32)
    sizes = tl.zeros([shape.rows, shape.features], tl.float32)
    for start in range(0, shape.width, shape.features):
        part = features(start, shape.width, shape.features)
        values = load_rows(x.given, rows, part, shape.width).to(tl.float32)
        squares, sizes = tl.fma(values, values, squares), tl.maximum(sizes, tl.abs(values))
    scale = tl.zeros([shape.rows], tl.float32) + unit
    if form.normalize:
        norms = tl.sqrt_rn(tl.sum(squares, 1))
        scale = tl.where(norms == 0, 0.0 * scale, tl.div_rn(scale, norms))
    if x.operand.high.dtype == x.given.dtype:
        common, inverse = power_of_two(unit)
        up, rest = power_of_two(scale)[0] * inverse, tl.fma(scale, 0.0, mantissa(scale) * common)
    else:
        up, down = float16_range(tl.max(sizes, 1))
        rest = scale * down
    store(x.operand.scale, rows, rest)
    for start in range(0, shape.width, shape.features):
        part, padded = (
            features(start, shape.width, shape.features),
            features(start, STRIDE, shape.features),
        )
        values = load_rows(x.given, rows, part, shape.width).to(tl.float32) * up[:, None]
        store_rows(x.operand.high, rows, padded, STRIDE, values)
        if x.operand.low is not None:
            store_rows(x.operand.low, rows, padded, STRIDE, float16_pair(values)[1])
    return scale


@triton.jit
def _prepare_rows(
    sides: tl.tuple,
    table: _Table,
    number: tl.tensor,
    unit: tl.tensor,
    STRIDE: tl.constexpr,
    form: tl.constexpr,
    shape: tl.constexpr,
) -> tuple[tl.tensor, Block]:
    """Stores operands, and ids equal for the pairs left out. Returns scales and their place."""
    x, y = sides
    blocks = tl.cdiv(table.count, shape.rows)
    if number < blocks:
        rows = block(number * shape.rows, table.count, shape.rows)
        scale = _store_operand(x, rows, unit, STRIDE, form, shape)
        if x.ids is not None:
            positive = _positive_of(table, rows, form)
            if form.triangle:
                ids = tl.where(positive.mask, tl.minimum(rows.at, positive.at), rows.at)
            else:
                ids = tl.where(positive.mask, positive.at, -1)
            store(x.ids, rows, ids)
    else:
        rows = block((number - blocks) * shape.rows, table.other_count, shape.rows)
        scale = _store_operand(y, rows, unit, STRIDE, form, shape)
        if y.ids is not None:
            store(y.ids, rows, rows.at)
    return scale, _entry(table, _SCALE, tl.where(number < blocks, 0, table.count), rows)


@kernel
def prepare_forward(
    sides: tl.tuple,
    temperature: tl.tensor,
    constant: tl.tensor,
    sums: tl.tensor,
    count: tl.int64,
    other_count: tl.int64,
    offset: tl.int64,
    STRIDE: tl.constexpr,
    form: tl.constexpr,
    shape: tl.constexpr,
) -> None:
    table, unit = _Table(sums, count, other_count, offset), _unit_scale(temperature, constant)
    scale, place = _prepare_rows(sides, table, program(), unit, STRIDE, form, shape)
    store(sums, place, scale)


@triton.jit
def _merged(
    parts: Sums, slots: tl.tensor, rows: Block, count: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The shift and the total of partial sums [slots, count], which may be None."""
    shift, total = tl.full(rows.at.shape, LOWEST, tl.float32), tl.zeros(rows.at.shape, tl.float32)
    if parts.totals is not None:
        for first in range(0, slots, _SLOTS):
            some = block(first, slots, _SLOTS)
            totals = load_rows(parts.totals, some, rows, count)
            if parts.shifts is not None:
                shifts = load_rows(parts.shifts, some, rows, count)
                shifts = tl.where(some.mask[:, None], shifts, LOWEST)
                shift, finite, factor = raise_shift(shift, tl.max(shifts, 0))
                total, totals = total * factor, totals * exp(shifts - finite[None, :])
            total += tl.sum(totals, 0)
    return tl.where(shift == LOWEST, 0.0, shift), total


@kernel
def merge_sums(
    given: tl.tuple,
    parts: tl.tuple,
    sums: tl.tensor,
    row_slots: tl.int64,
    column_slots: tl.int64,
    count: tl.int64,
    other_count: tl.int64,
    offset: tl.int64,
    form: tl.constexpr,
    shape: tl.constexpr,
) -> None:
    """Completes `sums` from the partial sums of rows and columns, and the positives' products."""
    table, blocks = _Table(sums, count, other_count, offset), tl.cdiv(count, shape.rows)
    if program() < blocks:
        rows = block(program() * shape.rows, count, shape.rows)
        shift, total = _merged(parts[0], row_slots, rows, count)
        partners = _positive_of(table, rows, form)
        dots = dot_rows(given[0], Block(rows.at, partners.mask), given[1], partners, shape)
        theirs = _read(table, _SCALE, 0 if form.triangle else count, partners)
        positive = tl.where(partners.mask, dots * _read(table, _SCALE, 0, rows) * theirs, 0.0)
    else:
        rows = block((program() - blocks) * shape.rows, other_count, shape.rows)
        shift, total = _merged(parts[1], column_slots, rows, other_count)
        positive = tl.zeros([shape.rows], tl.float32)
    start = tl.where(program() < blocks, 0, count)
    store(sums, _entry(table, _SHIFT, start, rows), shift)
    store(sums, _entry(table, _TOTAL, start, rows), total)
    store(sums, _entry(table, _POSITIVE, start, rows), positive)


@triton.jit
def _margins(table: _Table, start: tl.tensor, rows: Block, positive: tl.tensor) -> tl.tensor:
    shift, total = _read(table, _SHIFT, start, rows), _read(table, _TOTAL, start, rows)
    return tl.log(total) + (shift - positive)


@triton.jit
def _losses(table: _Table, start: tl.tensor, anchors: Block, form: tl.constexpr) -> tl.tensor:
    positive = _read(table, _POSITIVE, start if form.triangle else 0, anchors)
    losses = _margins(table, start, anchors, positive)
    if form.name == "losses":
        losses = softplus(losses)[0]
    return tl.where(anchors.mask, losses, 0.0)


@kernel
def store_outcome(
    sums: tl.tensor,
    out: tl.tensor,
    share: tl.tensor,
    count: tl.int64,
    other_count: tl.int64,
    offset: tl.int64,
    programs: tl.int64,
    form: tl.constexpr,
) -> None:
    """Each anchor's losses count `share` times. One program serves a scalar."""
    table, total = _Table(sums, count, other_count, offset), tl.zeros([VECTOR], tl.float32)
    if form.name == "parts":
        summed = count + other_count if form.columns else count
        for first in range(program() * VECTOR, summed, programs * VECTOR):
            rows = block(first, summed, VECTOR)
            store(out, rows, _margins(table, 0, rows, 0.0))
            paired = block(first, tl.where(offset >= 0, count, 0), VECTOR)
            store(out, Block(summed + paired.at, paired.mask), _read(table, _POSITIVE, 0, paired))
    else:
        anchor_count = offset if form.triangle else count
        for first in range(program() * VECTOR, anchor_count, programs * VECTOR):
            anchors = block(first, anchor_count, VECTOR)
            losses = _losses(table, 0, anchors, form)
            if form.columns or form.triangle:
                losses += _losses(table, anchor_count, anchors, form)
            total += losses
            if not form.scalar:
                store(out, anchors, losses * share)
        if form.scalar:
            tl.store(out, tl.sum(total) * share)


@triton.jit
def _slopes(
    table: _Table, upstream: tl.tensor, rows: Block, OF_COLUMNS: tl.constexpr, form: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The gradients of these log-sum-exps, and what each adds to its positive's."""
    start = table.count if OF_COLUMNS else 0
    if form.name == "parts":
        slopes = load(upstream, Block(start + rows.at, rows.mask))
        of_positives = tl.zeros_like(slopes)
        if not OF_COLUMNS:
            summed = table.count + table.other_count if form.columns else table.count
            of_positives = load(
                upstream, only_if(Block(summed + rows.at, rows.mask), table.offset >= 0)
            )
    else:
        slopes = tl.full(rows.at.shape, 1.0, tl.float32)
        if form.name == "losses":
            slopes = softplus(_margins(table, start, rows, _read(table, _POSITIVE, 0, rows)))[1]
        if not form.scalar:
            at = rows.at % table.offset if form.triangle else rows.at
            slopes *= load(upstream, Block(at, rows.mask))
        slopes = tl.where(rows.mask, slopes, 0.0)
        of_positives = -slopes
    return slopes, of_positives


@triton.jit
def _largest_slope(table: _Table, upstream: tl.tensor, form: tl.constexpr) -> tl.tensor:
    largest = tl.full([VECTOR], 2.0**-120, tl.float32)
    for first in range(0, tl.maximum(table.count, table.other_count), VECTOR):
        rows, positives = _slopes(table, upstream, block(first, table.count, VECTOR), False, form)
        largest = tl.maximum(largest, tl.maximum(tl.abs(rows), tl.abs(positives)))
        if form.columns:
            columns = block(first, table.other_count, VECTOR)
            largest = tl.maximum(largest, tl.abs(_slopes(table, upstream, columns, True, form)[0]))
    return power_of_two(tl.max(largest))[0]


@triton.jit
def _store_side(out: Side, table: _Table, start: tl.tensor, rows: Block, slopes: tl.tensor) -> None:
    total = _read(table, _TOTAL, start, rows)
    store(out.weight, rows, tl.where(total == 0, 0.0, tl.div_rn(slopes, total)))
    if out.shift is not None:
        store(out.shift, rows, _read(table, _SHIFT, start, rows))


@kernel
def prepare_backward(
    sides: tl.tuple,
    temperature: tl.tensor,
    constant: tl.tensor,
    sums: tl.tensor,
    upstream: tl.tensor,
    share: tl.tensor,
    out: Weights,
    count: tl.int64,
    other_count: tl.int64,
    offset: tl.int64,
    weighers: tl.int64,
    RESCALE: tl.constexpr,
    STRIDE: tl.constexpr,
    form: tl.constexpr,
    shape: tl.constexpr,
) -> None:
    """The first `weighers` programs make the weights, and the others the operands once more.

    With `RESCALE` there is one of the former, which brings the largest weight into [1, 2).
    """
    table = _Table(sums, count, other_count, offset)
    if program() >= weighers:
        unit = _unit_scale(temperature, constant)
        _prepare_rows(sides, table, program() - weighers, unit, STRIDE, form, shape)
    else:
        largest = _largest_slope(table, upstream, form) if RESCALE else tl.full([], 1.0, tl.float32)
        inverse = power_of_two(largest)[1]
        for first in range(program() * VECTOR, tl.maximum(count, other_count), weighers * VECTOR):
            rows = block(first, count, VECTOR)
            slopes, of_positives = _slopes(table, upstream, rows, False, form)
            _store_side(out.rows, table, 0, rows, slopes * inverse)
            if form.columns:
                columns = block(first, other_count, VECTOR)
                slopes, more = _slopes(table, upstream, columns, True, form)
                _store_side(out.columns, table, count, columns, slopes * inverse)
                of_positives += more
            if form.triangle:
                partners = _positive_of(table, rows, form)
                of_positives += _slopes(table, upstream, partners, False, form)[1]
            store(out.positives, rows, of_positives * inverse)
        if program() == 0:
            tl.store(out.factor, largest * share * (load_scalar(upstream) if form.scalar else 1.0))


@triton.jit
def _gradient_of_scaled(
    side: Gradient,
    rows: Block,
    sizes: tl.tuple,
    positives: tl.tuple,
    part: Block,
    shape: tl.constexpr,
) -> tl.tensor:
    count, parts = sizes
    total = tl.zeros([shape.rows, shape.features], tl.float32)
    for which in range(0, parts):
        total += load_rows(side.parts, Block(which * count + rows.at, rows.mask), part, shape.width)
    if side.operand_scale is not None:  # the slopes had this row's mantissa, and lacked the power
        scale = load(side.operand_scale, rows)
        total *= tl.div_rn(power_of_two(scale)[0], mantissa(scale))[:, None]
    others, partners, weights = positives
    terms = load_rows(others, partners, part, shape.width).to(tl.float32)
    return tl.fma(terms, weights[:, None], total)


@triton.jit
def _finish_rows(
    side: Gradient,
    rows: Block,
    sizes: tl.tuple,
    positives: tl.tuple,
    scales: tl.tuple,
    form: tl.constexpr,
    shape: tl.constexpr,
) -> None:
    """From the gradient of the scaled rows to that of the rows, in two passes."""
    scale, unit, factor = scales
    terms = tl.zeros([shape.rows, shape.features], tl.float32)
    inverse_norms = tl.div_rn(scale, tl.zeros_like(scale) + unit)[:, None]
    if form.normalize:
        for first in range(0, shape.width, shape.features):
            part = features(first, shape.width, shape.features)
            own = load_rows(side.given, rows, part, shape.width).to(tl.float32) * inverse_norms
            terms = tl.fma(
                _gradient_of_scaled(side, rows, sizes, positives, part, shape), own, terms
            )
    radial = tl.sum(terms, 1)[:, None] * inverse_norms
    for first in range(0, shape.width, shape.features):
        part = features(first, shape.width, shape.features)
        tile = _gradient_of_scaled(side, rows, sizes, positives, part, shape)
        if form.normalize and shape.width == 1:
            tile *= 0.0  # all of it lies along the row, and a subtraction would leave its rounding
        elif form.normalize:
            tile -= radial * load_rows(side.given, rows, part, shape.width).to(tl.float32)
        store_rows(side.out, rows, part, shape.width, tile * (scale * factor)[:, None])


@kernel
def finish_gradients(
    sides: tl.tuple,
    temperature: tl.tensor,
    constant: tl.tensor,
    sums: tl.tensor,
    weights: Weights,
    row_parts: tl.int64,
    column_parts: tl.int64,
    count: tl.int64,
    other_count: tl.int64,
    offset: tl.int64,
    form: tl.constexpr,
    shape: tl.constexpr,
) -> None:
    """Adds each positive's term, removes the part along a normalised row, and rounds."""
    x, y = sides
    table, blocks = _Table(sums, count, other_count, offset), tl.cdiv(count, shape.rows)
    unit, factor = _unit_scale(temperature, constant), load_scalar(weights.factor)
    if program() < blocks:
        if x.out is not None:
            rows = block(program() * shape.rows, count, shape.rows)
            partners = _positive_of(table, rows, form)
            theirs = _read(table, _SCALE, 0 if form.triangle else count, partners)
            positives = y.given, partners, load(weights.positives, rows) * theirs
            scales = _read(table, _SCALE, 0, rows), unit, factor
            _finish_rows(x, rows, (count, row_parts), positives, scales, form, shape)
    elif y.out is not None:
        rows = block((program() - blocks) * shape.rows, other_count, shape.rows)
        at = tl.where(rows.at < offset, rows.at + other_count, rows.at) - offset
        partners = only_if(Block(at, rows.mask & (at < count)), offset >= 0)
        theirs = _read(table, _SCALE, 0, partners)
        positives = x.given, partners, load(weights.positives, partners) * theirs
        scales = _read(table, _SCALE, count, rows), unit, factor
        _finish_rows(y, rows, (other_count, column_parts), positives, scales, form, shape)


@kernel
def temperature_gradient(
    moments: tl.tensor,
    temperature: tl.tensor,
    sums: tl.tensor,
    weights: Weights,
    out: tl.tensor,
    moment_count: tl.int64,
    count: tl.int64,
    other_count: tl.int64,
    offset: tl.int64,
    form: tl.constexpr,
) -> None:
    """One program. `moments` add up to the sum of slope times logit over the pairs of the sweep."""
    table, total = _Table(sums, count, other_count, offset), tl.zeros([VECTOR], tl.float32)
    for first in range(0, tl.maximum(count, moment_count), VECTOR):
        rows = block(first, count, VECTOR)
        positives = load(weights.positives, rows) * _read(table, _POSITIVE, 0, rows)
        total += positives + load(moments, block(first, moment_count, VECTOR))
    moment = tl.sum(total) * (-0.5 if form.triangle else -1.0)  # which met each pair twice
    unit = _unit_scale(temperature, 1.0)
    tl.store(out, moment * load_scalar(weights.factor) * (unit * unit))

"""What the bank and sigmoid losses do with single rows, before and after their sweep."""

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
    program,
    store,
    store_rows,
)
from fastgssl.kernels.rows import dot_rows


class Scaled(NamedTuple):
    """Raw rows, the inverses of their norms, a weight, and their gradient. Any may be None."""

    rows: tl.tensor
    inverse: tl.tensor
    weight: tl.tensor
    out: tl.tensor


@triton.jit
def _factors(x: tl.tensor, rows: Block, NORMALIZE: tl.constexpr, shape: tl.constexpr) -> tl.tensor:
    factors = tl.full([shape.rows], 1.0, tl.float32)
    if NORMALIZE:
        norms = tl.sqrt_rn(dot_rows(x, rows, x, rows, shape))
        factors = tl.where(norms == 0, 0.0, tl.div_rn(factors, norms))
    return factors


@kernel
def measure_rows(
    x: tl.tensor,
    y: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    NORMALIZE: tl.constexpr,
    shape: tl.constexpr,
) -> None:
    rows = block(program() * shape.rows, count, shape.rows)
    of_x = _factors(x, rows, NORMALIZE, shape)
    store(out, rows, of_x)
    if y is not None:
        of_y = _factors(y, rows, NORMALIZE, shape)
        store(out + count, rows, of_y)
        store(out + 2 * count, rows, dot_rows(x, rows, y, rows, shape) * of_x * of_y)


@triton.jit
def _unit_rows(side: Scaled, rows: Block, part: Block, shape: tl.constexpr) -> tl.tensor:
    values = load_rows(side.rows, rows, part, shape.width).to(tl.float32)
    if side.inverse is not None:
        values *= load(side.inverse, rows)[:, None]
    return values


@triton.jit
def _store_raw(
    side: Scaled, place: tl.tuple, gradient: tl.tensor, radial: tl.tensor, shape: tl.constexpr
) -> None:
    """`radial` is the size of the part of each row's `gradient` that lies along the row."""
    rows, part = place
    if side.inverse is not None:
        if shape.width == 1:  # all of it does, and a subtraction would leave its rounding
            gradient *= 0.0
        else:
            gradient -= radial[:, None] * _unit_rows(side, rows, part, shape)
        gradient *= load(side.inverse, rows)[:, None]
    store_rows(side.out, rows, part, shape.width, gradient)


@kernel
def scaled_rows_backward(
    gradient: tl.tensor,
    x: Scaled,
    partners: Scaled,
    along: tl.tensor,
    count: tl.int64,
    ONE_WEIGHT: tl.constexpr,
    shape: tl.constexpr,
) -> None:
    """A first pass finds each unit row's product with its gradient, and with its partner."""
    rows = block(program() * shape.rows, count, shape.rows)
    if ONE_WEIGHT:
        weight = tl.zeros([shape.rows], tl.float32) + load_scalar(x.weight)
    else:
        weight = load(x.weight, rows)
    with_gradient = tl.zeros([shape.rows], tl.float32)
    with_partner = tl.zeros([shape.rows], tl.float32)
    if x.inverse is not None or partners.rows is not None:
        for start in range(0, shape.width, shape.features):
            part = features(start, shape.width, shape.features)
            own = _unit_rows(x, rows, part, shape)
            with_gradient += tl.sum(own * load_rows(gradient, rows, part, shape.width), 1)
            if partners.rows is not None:
                with_partner += tl.sum(own * _unit_rows(partners, rows, part, shape), 1)
    if partners.rows is not None:
        store(along, rows, with_gradient)
        with_partner *= load(partners.weight, rows)
    for start in range(0, shape.width, shape.features):
        part = features(start, shape.width, shape.features)
        whole = load_rows(gradient, rows, part, shape.width) * weight[:, None]
        if partners.rows is not None:
            shared = load(partners.weight, rows)[:, None]
            whole = tl.fma(_unit_rows(partners, rows, part, shape), shared, whole)
            if partners.out is not None:
                theirs = _unit_rows(x, rows, part, shape) * shared
                _store_raw(partners, (rows, part), theirs, with_partner, shape)
        _store_raw(x, (rows, part), whole, tl.fma(with_gradient, weight, with_partner), shape)

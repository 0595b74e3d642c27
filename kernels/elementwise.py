"""Functions of float32 values. Kernels compile without contraction, so `tl.fma` is explicit."""

import triton
import triton.language as tl

LOG2E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(float("-inf"))
LARGEST_RANK = tl.constexpr(0x7FFFFFFF)


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    return tl.exp2(x * LOG2E)


@triton.jit
def softplus(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """log(1 + exp(x)) and its slope, both accurate relative to their size however small."""
    e = tl.exp2(tl.abs(x) * -LOG2E)
    # The Chebyshev interpolant of log(1 + e) / e on [0, 1].
    ratio = tl.fma(e, 0.005126102, -0.029074065)
    ratio = tl.fma(ratio, e, 0.07751609)
    ratio = tl.fma(ratio, e, -0.13602248)
    ratio = tl.fma(ratio, e, 0.19076881)
    ratio = tl.fma(ratio, e, -0.24835399)
    ratio = tl.fma(ratio, e, 0.3331812)
    ratio = tl.fma(ratio, e, -0.49999446)
    ratio = tl.fma(ratio, e, 0.99999994)
    root = tl.rsqrt(1.0 + e)  # one instruction, where a division takes six
    return tl.fma(ratio, e, tl.maximum(x, 0.0)), tl.where(x > 0, 1.0, e) * root * root


@triton.jit
def raise_shift(shift: tl.tensor, largest: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """One move of a running maximum: its new value, what to subtract, and the old sums' factor."""
    raised = tl.maximum(shift, largest)
    finite = tl.where(raised == LOWEST, 0.0, raised)
    return raised, finite, exp(shift - finite)


@triton.jit
def power_of_two(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The largest power of two that is at most |x|, or 0, and its reciprocal."""
    exponent = x.to(tl.int32, bitcast=True) & (255 << 23)
    return exponent.to(tl.float32, bitcast=True), ((254 << 23) - exponent).to(
        tl.float32, bitcast=True
    )


@triton.jit
def mantissa(x: tl.tensor) -> tl.tensor:
    """|x| over its `power_of_two`, and 1 for 0."""
    return (x.to(tl.int32, bitcast=True) & 0x7FFFFF | (127 << 23)).to(tl.float32, bitcast=True)


@triton.jit
def float16_range(largest: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The power of two that brings `largest` into [128, 256), and its reciprocal."""
    exponent = (largest.to(tl.int32, bitcast=True) >> 23) & 255
    down = tl.minimum(tl.maximum(exponent, 8), 254) - 7
    up = 254 - down
    return (up << 23).to(tl.float32, bitcast=True), (down << 23).to(tl.float32, bitcast=True)


@triton.jit
def float16_pair(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Two float16 values whose sum holds 22 bits of `x`."""
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def to_rank(x: tl.tensor) -> tl.tensor:
    """An int32 that orders as `x` does, with the two zeros equal and every NaN on top."""
    bits = x.to(tl.int32, bitcast=True)
    return tl.where(x != x, LARGEST_RANK, tl.where(bits < 0, -(bits & LARGEST_RANK), bits))


@triton.jit
def from_rank(rank: tl.tensor) -> tl.tensor:
    size = tl.abs(rank).to(tl.float32, bitcast=True)
    return tl.where(rank < 0, -size, size)

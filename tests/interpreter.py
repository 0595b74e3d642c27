"""Runs the Triton kernels on the CPU, with the rounding that a GPU would apply.

Triton's interpreter holds bfloat16 as raw 16-bit integers, so it truncates casts and gets
products wrong, and it rounds a product by its place in a tile. `install` mends all three.
"""

import functools
import importlib.util
import os
import warnings

import numpy as np


@functools.cache
def install():
    """Turn the interpreter on. Call it before anything imports Triton; without Triton, a no-op."""
    if importlib.util.find_spec("triton") is None:
        return
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime import interpreter

    _mend_bfloat16(interpreter)
    _mend_dot(interpreter)
    _silence_numpy(interpreter)
    _patch_language_once(interpreter)
    _skip_repeated_work(interpreter)


def _widen(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _round_to_bfloat16(values):
    values = values.astype(np.float32)
    bits = values.view(np.uint32)
    nearest = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    return np.where(np.isnan(values), 0x7FC0, nearest).astype(np.uint16)


def _mend_bfloat16(interpreter):
    builder, handle, tl = interpreter.InterpreterBuilder, interpreter.TensorHandle, interpreter.tl
    cast, binary = builder.cast_impl, builder.binary_op

    def cast_impl(self, source, target):
        if source.dtype.scalar == tl.bfloat16:
            source = handle(_widen(source.data), tl.float32)
        if target.scalar == tl.bfloat16:
            return handle(_round_to_bfloat16(source.data), tl.bfloat16)
        return cast(self, source, target)

    def binary_op(self, left, right, operation):
        if left.dtype.scalar == tl.bfloat16:
            raise TypeError("kernels must widen bfloat16 before any arithmetic or comparison")
        return binary(self, left, right, operation)

    builder.cast_impl, builder.binary_op = cast_impl, binary_op


def _mend_dot(interpreter):
    """A tensor core adds 16 exact products to its total at a time, and truncates the sum."""
    handle, tl = interpreter.TensorHandle, interpreter.tl
    float32_bits = np.int64(-(2**29))

    def exact(operand):
        if operand.dtype.scalar == tl.float32:
            raise TypeError("tensor cores would round float32 operands to TF32")
        bfloat16 = operand.dtype.scalar == tl.bfloat16
        return (_widen(operand.data) if bfloat16 else operand.data).astype(np.float64)

    def create_dot(self, a, b, total, *_):
        left, right, sums = exact(a), exact(b), total.data
        for k in range(0, len(right), 16):
            sums = left[:, k : k + 16] @ right[k : k + 16] + sums
            sums = (sums.view(np.int64) & float32_bits).view(np.float64)
        return handle(sums.astype(np.float32), total.dtype.scalar)

    interpreter.InterpreterBuilder.create_dot = create_dot


def _silence_numpy(interpreter):
    """Lanes that a mask later drops may overflow or hold NaN, as they do silently on a GPU."""
    launch = interpreter.GridExecutor.__call__

    def quiet_launch(self, *arguments, **options):
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return launch(self, *arguments, **options)

    interpreter.GridExecutor.__call__ = quiet_launch


def _patch_language_once(interpreter):
    """The interpreter patches `triton.language` on every call, which takes most of its time."""
    patch, patched = interpreter._patch_lang, set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            patch(function)
        return interpreter._LangPatchScope()

    interpreter._patch_lang = patch_once


def _skip_repeated_work(interpreter):
    """Each operation builds its types anew, and an overflow test that only debugging reads."""
    tl = interpreter.tl
    tl.semantic.TritonSemantic.binary_op_sanitize_overflow_impl = lambda *_: None
    build_type, build_tensor, types, tensors = tl.block_type.__init__, tl.tensor.__init__, {}, {}

    def new_type(self, element_ty, shape):
        key = element_ty.name, *[getattr(size, "value", size) for size in shape]
        if key not in types:
            build_type(self, element_ty, shape)
            types[key] = vars(self).copy()
        vars(self).update(types[key])

    def new_tensor(self, handle, type):
        if type.name not in tensors:
            build_tensor(self, None, type)
            tensors[type.name] = vars(self).copy()
        vars(self).update(tensors[type.name], handle=handle)

    tl.block_type.__init__, tl.tensor.__init__ = new_type, new_tensor

"""Lets TorchScript and `torch.fx` call a drop-in's Python code, which they cannot follow."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.fx import Proxy

F = TypeVar("F", bound=Callable[..., Any])

_library = torch.library.Library("fastgssl_compat", "DEF")


def script_op(schema: str) -> Callable[[F], F]:
    """Also offer a function as `torch.ops.fastgssl_compat.<name>`, with autograd seeing inside.

    A public function calls the op under `torch.jit.is_scripting()`, and the function otherwise.
    Saved scripts hold these names and schemas, so they must not change.
    """

    def register(function: F) -> F:
        name = _library.define(schema, alias_analysis="CONSERVATIVE")  # some write to `out`
        _library.impl(name, function, "CompositeImplicitAutograd")
        op = getattr(torch.ops.fastgssl_compat, name)

        @functools.wraps(function)
        def call(first: Any, second: Any, *others: Any) -> Any:
            symbolic = isinstance(first, Proxy) or isinstance(second, Proxy)
            return (op if symbolic else function)(first, second, *others)

        return cast(F, call)

    return register

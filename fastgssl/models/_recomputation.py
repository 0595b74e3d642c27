"""A model's state under activation checkpointing, which runs a step again during backward.

The second run must see the state that the first one saw, and must not advance it. So a step that
may be run again leaves a snapshot. Checkpointing rewinds torch's generators for the second run,
so their state tells which step it repeats.
"""

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

_tracker = ModuleTracker()


class _Snapshot:
    """Each submodule's buffers, frozen parameters, and plain tensors and numbers."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.random_state = _random_state(device)
        self._states = {name: _copied(vars(module)) for name, module in model.named_modules()}

    @contextlib.contextmanager
    def restored(self, model: nn.Module) -> Iterator[None]:
        modules = {name: vars(model.get_submodule(name)) for name in self._states}
        present = {name: dict(attributes) for name, attributes in modules.items()}
        for name, attributes in modules.items():
            attributes.update(_copied(self._states[name]))
        try:
            yield
        finally:
            for name, attributes in modules.items():
                attributes.update(present[name])


@dataclass
class _Journal:
    """A snapshot lives as long as its loss's graph. Of steps without one, the latest is held."""

    snapshots: list[weakref.ref[_Snapshot]] = field(default_factory=list)
    held: _Snapshot | None = None


_journals: weakref.WeakKeyDictionary[nn.Module, _Journal] = weakref.WeakKeyDictionary()


def is_repeating(model: nn.Module) -> bool:
    return _tracker.is_bw and model in _journals


def snapshot(model: nn.Module, device: torch.device) -> _Snapshot | None:
    """The state before a step, if the step may be run again."""
    if not torch.is_grad_enabled():  # the reentrant form
        return None if torch.is_inference_mode_enabled() else _Snapshot(model, device)
    try:  # The other form works through these hooks, and only this call says whether any are set.
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return None
    except RuntimeError:
        return _Snapshot(model, device)


def keep(model: nn.Module, before: _Snapshot, loss: Tensor) -> None:
    journal = _journals.setdefault(model, _Journal())
    journal.snapshots = [*(ref for ref in journal.snapshots if ref()), weakref.ref(before)]
    if loss.grad_fn is None:
        journal.held = before
    else:
        loss.grad_fn.metadata["fastgssl"] = before  # type: ignore[index]


def as_before(
    model: nn.Module, device: torch.device, *, state_matters: bool
) -> contextlib.AbstractContextManager:
    """The state from before the step that is now being repeated."""
    state = _random_state(device)
    kept = [each for ref in _journals[model].snapshots if (each := ref())]
    found = [each for each in kept if torch.equal(each.random_state, state)]
    if not found and state_matters:
        raise RuntimeError(
            f"{type(model).__name__} cannot repeat its step for activation checkpointing: use "
            "use_reentrant=False and preserve_rng_state=True"
        )
    return (found or kept or [_Snapshot(model, device)])[-1].restored(model)


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    plain = Tensor | int | float | None
    copy: dict[str, Any] = {k: v for k, v in attributes.items() if isinstance(v, plain)}
    for kind in ("_buffers", "_parameters"):
        copy[kind] = {
            name: tensor if tensor is None or tensor.requires_grad else tensor.clone()
            for name, tensor in attributes[kind].items()
        }
    return copy


def _random_state(device: torch.device) -> Tensor:
    if device.type in ("cpu", "meta"):
        return torch.get_rng_state()
    return torch.cat([torch.get_rng_state(), torch.get_device_module(device).get_rng_state(device)])

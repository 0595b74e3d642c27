"""The untrained control: a model's initial weights, with statistics that fit the data."""

import dataclasses

import torch
from torch import nn

from fastgssl.train.distributed.processes import Processes
from fastgssl.train.step import Steps

_MOST_STEPS = 32
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def calibrate(steps: Steps) -> None:
    """Go through the start of an epoch, in this process alone, without updating any weight.

    BatchNorm's running statistics become their means over those steps, and the method's other
    state advances. Without this, the mere fitting of statistics would pass for learning.
    """
    model = steps.objective.model
    norms = {module: module.momentum for module in model.modules() if isinstance(module, _NORMS)}
    if not norms and not model._overrides("advance"):
        return
    alone = dataclasses.replace(steps, processes=Processes(None))
    model.train()
    try:
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        with torch.no_grad():
            for step in range(min(steps.epochs.steps_each, _MOST_STEPS)):
                if model.group is None:
                    alone.take(step, lambda loss: loss)
                else:  # its loss would wait for the other processes
                    steps.objective.views(steps.batching.batch(steps.epochs.items(step)))
    finally:
        model.eval()
        for norm, momentum in norms.items():
            norm.momentum = momentum

"""CUDA graphs. The networks are so small that launching their kernels takes longer than running them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Function(nn.Module):
    """A function of tensors as a module, for tools that look for its weights among a module's children."""

    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner = owner
        self._function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self._function(self.owner, *inputs)


def replayed(functions: Sequence[Function], examples: Sequence[tuple[Tensor, ...]]) -> list[Function]:
    """Records each function forwards and backwards. Later calls must give tensors of the examples' shapes."""
    torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)  # recording has its own stream
    graphed: Any = torch.cuda.make_graphed_callables(
        tuple(functions), tuple(examples), allow_unused_input=True
    )
    return list(graphed)


class ReplayedStep:
    """An optimizer's step, whose size must be in proportion to its learning rate.

    A recording fixes the rate, so it steps at the peak rate, and then goes part of the way back.
    Gradients must stay in the same tensors from step to step.
    """

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        (self._group,) = optimizer.param_groups
        self._peak = self._group["lr"]
        self._weights = [weight.detach() for weight in self._group["params"]]
        self._before = [weight.clone() for weight in self._weights]
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self._graph:
            torch._foreach_copy_(self._before, self._weights)
            self._graph.replay()
            torch._foreach_lerp_(self._weights, self._before, 1 - self._group["lr"] / self._peak)
            return
        self._optimizer.step()
        self._group["lr"], self._graph = self._peak, torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._optimizer.step()

"""The loop that every stage shares: schedule, processes, progress, and checkpoints that resume."""

import pickle
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from roadcast.media.progress import progress
from roadcast.training.cuda_graphs import ReplayedStep
from roadcast.training.machine import Machine

_WARM_UP_STEPS = 50
_DECAY_SHARE = 0.5
_SAVE_EVERY_S = 60.0
_GRADIENT_CLIP = 2.0
"""In multiples of the running mean of the gradient's norm."""


class Stage(nn.Module, ABC):
    """Its `state_dict` is all that a checkpoint needs, besides the optimizers."""

    share_done = 0.0

    @abstractmethod
    def optimizers(self) -> list[torch.optim.Optimizer]: ...

    def record(self) -> None:
        """Called before the first step where the machine replays CUDA graphs."""

    @abstractmethod
    def batches(self, rng: np.random.Generator) -> Iterator[Any]: ...

    @abstractmethod
    def forward(self, batch: Any) -> tuple[Tensor, dict[str, float]]:
        """The loss, and figures to show."""


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"cannot read the checkpoint {path} ({type(error).__name__})") from error
    return checkpoint


def say(text: str) -> None:
    Console(stderr=True).print(text, markup=False, emoji=False, highlight=False, soft_wrap=True)


def is_finished(path: Path, steps: int) -> bool:
    return steps <= (read_checkpoint(path)["step"] if path.exists() else 0)


def run_stage(stage: Stage, steps: int, path: Path, where: Machine, seed: int) -> None:
    """Train up to `steps`, going on from the checkpoint at `path` if there is one."""
    stage.to(where.device)
    optimizers = stage.optimizers()
    groups = [(index, group["lr"]) for index, group in enumerate(_groups(optimizers))]
    steppers = [
        ReplayedStep(each) if where.replays and isinstance(each, torch.optim.Muon) else each.step
        for each in optimizers
    ]

    def save(step: int, seconds: float) -> None:
        partial = path.with_suffix(".partial")
        states = [optimizer.state_dict() for optimizer in optimizers]
        torch.save(
            {"stage": stage.state_dict(), "optimizers": states, "step": step, "seconds": seconds}, partial
        )
        partial.replace(path)

    # All start from the file: DistributedDataParallel would not make their codebooks alike.
    if where.rank == 0 and not path.exists():
        save(0, 0.0)
    where.wait_for_all()
    if not path.exists():
        raise ValueError(f"process {where.rank} does not see {path}: all nodes must share the run's folder")
    checkpoint = read_checkpoint(path)
    stage.load_state_dict(checkpoint["stage"])
    for optimizer, state in zip(optimizers, checkpoint["optimizers"], strict=True):
        optimizer.load_state_dict(state)
    done = checkpoint["step"]
    if done and where.rank == 0:
        say(f"{path.stem} resumes after step {done}")

    if where.replays:
        stage.record()
    model = DistributedDataParallel(stage) if where.processes > 1 else stage
    batches = _batches(stage, where, seed, done)
    figures: defaultdict[str, list[float]] = defaultdict(list)
    parameters, usual_norm = list(stage.parameters()), 0.0
    started = saved = time.monotonic()
    to_do = range(done, steps)
    for step in progress(to_do, path.stem, len(to_do)) if where.rank == 0 else to_do:
        rate_share = min((step + 1) / _WARM_UP_STEPS, 1.0, (steps - step) / (_DECAY_SHARE * steps))
        for index, peak in groups:
            _groups(optimizers)[index]["lr"] = peak * rate_share
        stage.share_done = step / steps
        loss, shown = model(next(batches))
        loss.backward()
        limit = _GRADIENT_CLIP * usual_norm or float("inf")
        norm = float(nn.utils.clip_grad_norm_(parameters, limit, error_if_nonfinite=True))
        usual_norm = 0.98 * usual_norm + 0.02 * min(norm, limit) if usual_norm else norm
        for optimizer, stepper in zip(optimizers, steppers, strict=True):
            stepper()
            optimizer.zero_grad(set_to_none=False)
        for name, value in shown.items():
            figures[name].append(value)
        if where.rank == 0 and (step + 1 == steps or time.monotonic() - saved > _SAVE_EVERY_S):
            save(step + 1, checkpoint["seconds"] + time.monotonic() - started)
            saved = time.monotonic()
            means = ", ".join(f"{name} {np.mean(values):.4g}" for name, values in figures.items())
            say(f"{path.stem} step {step + 1}: {means}")
            figures.clear()
    where.wait_for_all()  # the next stage reads this one's checkpoint


class _Batches(IterableDataset[Any]):
    def __init__(self, stage: Stage, where: Machine, seed: tuple[int, ...]) -> None:
        self._stage, self._where, self._seed = stage, where, seed

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        return self._stage.batches(self._where.random(*self._seed, worker.id if worker else 0))


def _batches(stage: Stage, where: Machine, *seed: int) -> Iterator[Any]:
    """A GPU would wait for its pictures, so other processes prepare them."""
    batches = _Batches(stage, where, seed)
    if not where.on_gpu:
        return iter(batches)
    workers = where.threads
    # Passing a tensor by file descriptor takes milliseconds.
    torch.multiprocessing.set_sharing_strategy("file_system")  # type: ignore[no-untyped-call]
    return iter(
        DataLoader(batches, None, num_workers=workers, pin_memory=True, multiprocessing_context="fork")
    )


def _groups(optimizers: list[torch.optim.Optimizer]) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in optimizer.param_groups]

"""Where training runs: the device, its precision, and this process's place under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.distributed as distributed
from numpy.typing import NDArray


@dataclass(frozen=True)
class Machine:
    device: torch.device
    rank: int = 0
    processes: int = 1
    threads: int = 1

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def replays(self) -> bool:
        """Whether steps run as CUDA graphs."""
        return self.on_gpu and self.processes == 1

    def autocast(self) -> torch.autocast:
        """bfloat16 where the hardware has it; emulated, it is slower than float32."""
        if self.on_gpu:
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        return torch.autocast(self.device.type, torch.bfloat16, enabled=native, cache_enabled=False)

    def total(self, array: NDArray[np.generic]) -> None:
        """Replace `array` by its sum over all processes."""
        if self.processes > 1:
            tensor = torch.from_numpy(array).to(self.device)
            distributed.all_reduce(tensor)
            array[...] = tensor.cpu().numpy()

    def wait_for_all(self) -> None:
        if self.processes > 1:
            distributed.barrier()

    def random(self, *seed: int) -> np.random.Generator:
        """Differs between processes, so that each sees its own pictures."""
        return np.random.default_rng([*seed, self.rank])


CPU = Machine(torch.device("cpu"))


@contextmanager
def machine(threads: int) -> Iterator[Machine]:
    cuda = torch.cuda.is_available()
    torch.set_num_threads(1 if cuda else threads)  # beside a GPU, the threads load pictures and quantize
    torch.set_flush_denormal(True)
    cv2.setNumThreads(0)
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if cuda else torch.device("cpu")
    if cuda and device.index >= torch.cuda.device_count():
        raise ValueError(f"this node has {torch.cuda.device_count()} GPUs: start no more processes than that")
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Machine(device, threads=threads)
        return
    if cuda:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if cuda else "gloo")
    try:
        yield Machine(device, distributed.get_rank(), distributed.get_world_size(), threads)
    finally:
        distributed.destroy_process_group()

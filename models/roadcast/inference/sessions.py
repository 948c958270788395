"""The one place where ONNX Runtime sessions are opened."""

import os
import sys
import threading
from contextlib import redirect_stdout
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, when the library loads

import onnxruntime

Provider = Literal["cpu", "cuda"]
Session: TypeAlias = onnxruntime.InferenceSession

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
# TF32 rounds more coarsely than a CPU, so the two ends' reference frames would drift apart. cuDNN's
# exhaustive search for a convolution algorithm would stall the first picture of each size.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


class ProviderError(RuntimeError):
    """ONNX Runtime cannot run where it was asked to."""


class BoundSession(Session):  # type: ignore[misc]
    """Keeps its input buffers on `device` from frame to frame, a set for each thread.

    Only the results come back to the host, where the quantizer and the coder run.
    """

    def __init__(self, device: str, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._device = device
        self._local = threading.local()

    def run(self, outputs: list[str] | None, feeds: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        buffers, binding = vars(self._local), self.io_binding()
        for name, array in feeds.items():
            if name not in buffers or tuple(buffers[name].shape()) != array.shape:
                buffers[name] = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
                    array.shape, array.dtype, self._device
                )
            buffers[name].update_inplace(np.ascontiguousarray(array))
            binding.bind_ortvalue_input(name, buffers[name])
        for name in outputs or [output.name for output in self.get_outputs()]:
            binding.bind_output(name, self._device)
        self.run_with_iobinding(binding)
        results: list[NDArray[Any]] = binding.copy_outputs_to_cpu()
        return results


@cache
def check_runtime(threads: int, provider: Provider) -> None:
    if threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    if provider not in _PROVIDERS:
        raise ValueError(f"provider must be cpu or cuda, not {provider!r}")
    if _installed("onnxruntime") and _installed("onnxruntime-gpu"):
        raise ProviderError(
            "both onnxruntime and onnxruntime-gpu are installed and overwrite each other: "
            "uninstall both, then install one"
        )
    if _PROVIDERS[provider] not in onnxruntime.get_available_providers():
        raise ProviderError("CUDA was asked for, but this ONNX Runtime has none: install the gpu extra")


def open_session(
    network: Path | bytes, *, threads: int = 1, provider: Provider = "cpu", wide_products: bool = False
) -> Session:
    """A session that uses exactly `threads` threads, never spins, and never falls back to the CPU unseen.

    `wide_products` runs weights of more than 7 bits on slower kernels; see `products_overflow`.
    """
    check_runtime(threads, provider)
    name = _PROVIDERS[provider]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.x64quantprecision", str(int(wide_products)))
    options.log_severity_level = 3
    _share_memory()
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False  # it would claim one more block for each size of picture
    if provider == "cuda":
        _load_cuda_libraries()
        session = BoundSession("cuda", cuda_graph(network), options, [name], [_CUDA_OPTIONS])
    else:
        session = Session(network, options, [name])
    session.disable_fallback()
    if name not in session.get_providers():
        raise ProviderError(
            f"CUDA was asked for, but it did not start: it needs CUDA {onnxruntime.cuda_version}, "
            "cuDNN 9, and a GPU with a driver for them"
        )
    return session


def cuda_graph(network: Path | bytes) -> bytes:
    """The graph that CUDA runs in place of `network`."""
    import onnx  # here, so that a sender on a CPU need not load it

    from roadcast.inference.cuda_graphs import for_cuda

    model = onnx.load(network) if isinstance(network, Path) else onnx.load_from_string(network)
    graph: bytes = for_cuda(model).SerializeToString()
    return graph


@cache
def _load_cuda_libraries() -> None:
    """NVIDIA's wheels put CUDA and cuDNN where the system's loader does not look."""
    with redirect_stdout(sys.stderr):  # it prints its failures, and standard output may carry JSON or video
        onnxruntime.preload_dlls()


@cache
def _share_memory() -> None:
    """One memory arena for all sessions. Otherwise each keeps its own peak, and a service has eight."""
    kind, place = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    # Freed buffers merge only within one chunk, so the first is large. Its pages cost nothing until used.
    one_chunk = onnxruntime.OrtArenaCfg({"arena_extend_strategy": 0, "initial_chunk_size_bytes": 1 << 28})
    onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", kind, 0, place), one_chunk)


def _installed(distribution: str) -> bool:
    return any(True for _ in metadata.distributions(name=distribution))

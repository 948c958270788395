"""The detectors that measuring and labelling can use: those of a receiver, and DETR."""

from pathlib import Path

from roadcast.inference.sessions import Provider
from roadcast.perception import Detector


def named_detector(name: str, threads: int = 1, provider: Provider = "cpu") -> Detector:
    """A YOLO ONNX file, a `module:Class`, or a DETR model's folder or name on the Hugging Face hub."""
    path = Path(name)
    if (path.is_file() or path.suffix.casefold() == ".onnx" or ":" in name) and not path.is_dir():
        return Detector.load(name, threads=threads, provider=provider)
    from roadcast.evaluation.detr import Detr  # torch takes seconds to import

    return Detr(threads, provider, name)

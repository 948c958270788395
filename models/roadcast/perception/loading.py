"""From what a user names with `--detector` to a `Detector`."""

import importlib
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from roadcast.inference.sessions import Provider
from roadcast.perception.downloads import YOLOV8N, DownloadError, fetch
from roadcast.perception.errors import DetectorError

_REMEDY = "name a YOLO ONNX file or a module:Class with --detector or ROADCAST_DETECTOR"
_FOR_FILES = "roadcast.perception.yolo.detector:YoloDetector"
"""It is found by name as a user's class is, so the interface depends on none of its implementations."""


def open_detector(interface: type[Any], name: str, threads: int, provider: Provider) -> Any:
    """An instance of a subclass of `interface`."""
    name = name or os.environ.get("ROADCAST_DETECTOR", "")
    if name.casefold() == "none":
        raise DetectorError(f"this needs a detector, but it is set to none: {_REMEDY}")
    if not name:
        try:
            name = str(fetch(YOLOV8N))
        except DownloadError as error:
            raise DetectorError(f"no detector: {error}; or {_REMEDY}") from error
    if Path(name).is_file():
        return resolve_name(_FOR_FILES)(Path(name), threads, provider)
    source, _, class_name = name.rpartition(":")
    if not (source and class_name.isidentifier()):
        raise DetectorError(f"the detector {name} is not a file: {_REMEDY}")
    kind = getattr(_import(source), class_name, None)
    if not (isinstance(kind, type) and issubclass(kind, interface)):
        raise DetectorError(f"{source} has no subclass of roadcast.perception.Detector called {class_name}")
    if inspect.isabstract(kind):
        raise DetectorError(f"{name} must implement `find`")
    detector = kind(threads=threads, provider=provider)
    if not len(getattr(detector, "class_names", ())):
        raise DetectorError(f"{name} must set `class_names`")
    return detector


def _import(source: str) -> ModuleType:
    """A module's dotted name, or the path of a .py file."""
    try:
        if not source.endswith(".py"):
            return importlib.import_module(source)
        # A name of its own, so that the user's `yolo.py` or `torch.py` hides no installed package.
        spec = importlib.util.spec_from_file_location(f"_roadcast_detector_{Path(source).stem}", source)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (ImportError, FileNotFoundError) as error:
        raise DetectorError(f"cannot import the detector from {source}: {error}") from error
    return module

"""A transformer detector from the Hugging Face hub, as a second judge that shares nothing with YOLO."""

from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import DetrConfig, DetrForObjectDetection

from roadcast.media.pictures import Rgb
from roadcast.perception.detections import Candidates
from roadcast.perception.downloads import DownloadError, offline

_WEIGHTS = "model.safetensors"
_LONGER_SIDE = 960  # about half the time of DETR's usual 1333, and still finer than YOLO's 640
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Detr:
    def __init__(self, name: str, device: str = "cpu") -> None:
        """`name` is a folder, or a model on the hub such as facebook/detr-resnet-50."""
        folder = Path(name) if Path(name).is_dir() else _download(name)
        self.path, self._device = folder / _WEIGHTS, device
        settings, _ = DetrConfig.get_config_dict(folder)
        if settings.get("model_type") != "detr" or not self.path.is_file():
            raise ValueError(f"{name} is not a DETR model with a config.json and a {_WEIGHTS}")
        labels = settings["id2label"]
        self.class_names = tuple(labels[str(index)] for index in range(len(labels)))

    @cached_property
    def _network(self) -> Any:
        """Loaded only if the cache misses."""
        network: Any = DetrForObjectDetection.from_pretrained(self.path.parent)
        return network.eval().to(self._device, memory_format=torch.channels_last)

    def candidates(self, rgb: Rgb, min_score: float) -> Candidates:
        height, width = rgb.shape[:2]
        size = [max(1, round(side * _LONGER_SIDE / max(height, width))) for side in (width, height)]
        resized = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA).astype(np.float32) / 255
        planes = torch.from_numpy((resized - _IMAGENET_MEAN) / _IMAGENET_DEVIATION)[None].permute(0, 3, 1, 2)
        network = self._network
        with torch.inference_mode():
            output = network(planes.to(self._device))
        scores = output.logits[0].softmax(1)[:, :-1].cpu().numpy()  # the last class is "no object"
        centres, sides = np.hsplit(
            output.pred_boxes[0].cpu().numpy() * np.array([width, height] * 2, np.float32), 2
        )
        keep = scores.max(1) > min_score
        return Candidates(
            np.hstack([centres - sides / 2, centres + sides / 2])[keep], scores[keep], width, height
        )


def _download(name: str) -> Path:
    try:
        return Path(
            snapshot_download(name, allow_patterns=["config.json", _WEIGHTS], local_files_only=offline())
        )
    except (OSError, ValueError) as error:
        cause = "ROADCAST_OFFLINE is set" if offline() else type(error).__name__
        raise DownloadError(
            f"the second detector {name} is no .onnx file or folder, and cannot be downloaded ({cause})"
        ) from error

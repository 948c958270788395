"""A transformer detector from the Hugging Face hub, as a second judge that shares nothing with YOLO."""

from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import DetrConfig, DetrForObjectDetection

from roadcast.inference.sessions import Provider
from roadcast.media.pictures import Rgb
from roadcast.perception import Detector, DetectorError
from roadcast.perception.detections import Candidates, Detections
from roadcast.perception.downloads import DownloadError, offline

DETR_RESNET_50 = "facebook/detr-resnet-50"
_WEIGHTS = "model.safetensors"
_LONGER_SIDE = 960  # about half the time of DETR's usual 1333, and still finer than YOLO's 640
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Detr(Detector):
    def __init__(self, threads: int = 1, provider: Provider = "cpu", model: str = DETR_RESNET_50) -> None:
        """`model` is a folder, or a name on the hub."""
        super().__init__(threads, provider)
        self._folder = Path(model) if Path(model).is_dir() else _download(model)
        settings, _ = DetrConfig.get_config_dict(self._folder)
        if settings.get("model_type") != "detr" or not self.path.is_file():
            raise DetectorError(f"{model} is not a DETR model with a config.json and a {_WEIGHTS}")
        labels = settings["id2label"]
        self.class_names = tuple(labels[str(index)] for index in range(len(labels)))

    @property
    def path(self) -> Path:
        return self._folder / _WEIGHTS

    def find(self, rgb: Rgb, min_score: float) -> Detections:
        return self.candidates(rgb, min_score).select(min_score)

    @cached_property
    def _network(self) -> Any:
        """Loaded on first use, which never comes if every detection is cached."""
        network: Any = DetrForObjectDetection.from_pretrained(self._folder)
        return network.eval().to(self.provider, memory_format=torch.channels_last)

    def candidates(self, rgb: Rgb, min_score: float) -> Candidates:
        height, width = rgb.shape[:2]
        size = [max(1, round(side * _LONGER_SIDE / max(height, width))) for side in (width, height)]
        resized = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA).astype(np.float32) / 255
        planes = torch.from_numpy((resized - _IMAGENET_MEAN) / _IMAGENET_DEVIATION)[None].permute(0, 3, 1, 2)
        network = self._network
        with torch.inference_mode():
            output = network(planes.to(self.provider))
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
            f"the detector {name} is no file or folder, and cannot be downloaded ({cause})"
        ) from error

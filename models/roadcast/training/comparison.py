"""One figure for each use of a model, on frames that were set aside, so that two models can be compared."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from roadcast.codec.codec import Codec
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.focus.importance import given_importance
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.picture import CELL, Rgb
from roadcast.codec.sizes import LEAST_STREAM_BYTES
from roadcast.media.dataset import Dataset
from roadcast.media.labels import road_user
from roadcast.media.pictures import read_picture
from roadcast.training.clips import Clip

_PICTURES, _CLIPS, _RUN_LENGTH = 24, 4, 16
"""At most. Both models code the same frames, so a few show a small difference."""
_FPS = 10
_ROUNDING_ERROR = 1 / 12
"""The squared error of 8 bits. With it, an exact picture has a finite PSNR."""


class Use(NamedTuple):
    name: str
    layers: tuple[int, ...]
    """The byte limits at which it is measured, in a still's average layers."""
    focus: bool = True
    video: bool = False


EVEN_STILLS = Use("stills with focus off", (2, 4, 8), focus=False)
STILLS = Use("stills", (2, 4, 8))
DEEP_STILLS = Use("deep stills", (25, 56))
VIDEO_FRAMES = Use("video", (1, 3), video=True)
DEEP_VIDEO_FRAMES = Use("deep video", (8, 24), video=True)


@dataclass(frozen=True)
class Comparison:
    baseline: Path
    """The model whose importance network says where road users are, in frames that have no boxes."""
    pictures: Dataset
    clips: Sequence[Clip]

    def covers(self, use: Use) -> bool:
        return bool(self.clips if use.video else self.pictures)

    def score(self, model: Path, use: Use) -> float:
        """PSNR in dB. With focus on, the mean of that of the whole picture and that of the road users."""
        codec, scores = Codec.load(model), []
        for run in self._runs(use):
            for layers in use.layers:
                limit = max(round(layers * layer_bytes(*run[0][0].shape[:2])), LEAST_STREAM_BYTES)
                encoder, decoder = codec.video_encoder(len(run)), codec.video_decoder()
                for rgb, road_users in run:
                    shown = decoder.decode(encoder.encode(rgb, max_bytes=limit, focus=use.focus))
                    scores.append(_psnr(rgb, shown, road_users if use.focus else None))
        return float(np.mean(scores))

    def _runs(self, use: Use) -> Iterator[list[tuple[Rgb, Floats]]]:
        """Frames, each with a coarse map of its road users. A still is a run of one."""
        importance = Codec.load(self.baseline).importance
        if use.video:
            for index in _spread(len(self.clips), _CLIPS):
                yield [
                    (rgb, importance(rgb)) for rgb in islice(self.clips[index].pictures(_FPS), _RUN_LENGTH)
                ]
            return
        counts = np.array([road_user(name) is not None for name in self.pictures.class_names], bool)
        for index in _spread(len(self.pictures), _PICTURES):
            sample = self.pictures[index]
            rgb = read_picture(sample.path)
            if sample.labels is None or not counts.any():
                yield [(rgb, importance(rgb))]
                continue
            height, width = rgb.shape[:2]
            boxes = sample.labels.pixel_boxes(width, height)[counts[sample.labels.class_ids]]
            cells = math.ceil(height / CELL), math.ceil(width / CELL)
            yield [(rgb, given_importance(boxes, height, width, CELL, cells))]


def _spread(count: int, most: int) -> range:
    return range(0, count, math.ceil(count / most))


def _psnr(rgb: Rgb, shown: Rgb, road_users: Floats | None) -> float:
    squares = np.square(cv2.absdiff(rgb, shown), dtype=np.float32)
    errors = [np.mean(cv2.mean(squares)[:3])]
    if road_users is not None and road_users.any():
        cells = cv2.resize(squares, road_users.shape[::-1], interpolation=cv2.INTER_AREA)
        errors.append(np.average(cells.mean(2), weights=road_users))
    return float(np.mean(10 * np.log10(255**2 / (np.array(errors) + _ROUNDING_ERROR))))

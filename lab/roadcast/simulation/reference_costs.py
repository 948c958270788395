"""What an older or a shallower reference costs, measured with the real codec on one frame of each clip."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from roadcast.codec import Codec, read_stream
from roadcast.evaluation.material import read_material
from roadcast.media.pictures import Rgb
from roadcast.media.progress import progress
from roadcast.radio.arrival import Floats

AGES = (1, 3, 6)
"""In frames, at ten a second."""
_FRAMES = AGES[-1] + 2
_BACKGROUND_WEIGHT = 0.05
"""In the PSNR, beside up to 1 for road users. It keeps a frame without any from weighing nothing."""


def measure_references(clips: Sequence[Path], depths: Sequence[int]) -> dict[str, Any]:
    """Tables by the reference's age, the depth at which its chain was held, and the frame's own depth."""
    codec = Codec.load()
    codec.warm_up()
    material = read_material(clips, limit=_FRAMES)
    runs = progress(material.segments(), "Predicting", len(material.names))
    results = [
        [_from_chain(codec, [shot.rgb for shot in run], held, depths) for held in depths]
        for run in runs
        if len(run) == _FRAMES
    ]
    if not results:
        raise ValueError(f"no clip has {_FRAMES} frames")
    tables = np.mean(results, axis=0)
    size_bytes, psnr_db, stills = tables.transpose(3, 1, 0, 2).round(2).tolist()
    return {
        "ages": AGES,
        "still_share": [[row[0] for row in age] for age in stills],
        "size_bytes": size_bytes,
        "psnr_db": psnr_db,
    }


def _from_chain(codec: Codec, frames: list[Rgb], held: int, depths: Sequence[int]) -> Floats:
    """The last frame's bytes and PSNR, and whether the encoder preferred a still, by age and depth."""
    *earlier, target = frames
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    chain = [encoder.encode(rgb, held) for rgb in earlier]
    for data in chain:
        decoder.decode(data)
    # Focus spends the bytes on road users, and agreement is about them too.
    weights = cv2.resize(codec.importance(target), target.shape[1::-1]) + _BACKGROUND_WEIGHT
    table = np.zeros((len(AGES), len(depths), 3))
    for row, age in zip(table, AGES, strict=True):
        data = encoder.encode_from(chain[-age], target, depths[-1])
        stream = read_stream(data)
        for cell, depth in zip(row, depths, strict=True):
            errors = np.square(cv2.absdiff(decoder.decode(data, depth), target), dtype=np.float32)
            error = float(np.einsum("yxc,yx->", errors, weights) / (3 * weights.sum()))
            psnr_db = 10 * np.log10(255**2 / max(error, 1e-3))
            cell[:] = stream.layer_ends[depth - 1], psnr_db, not stream.header.predicted
    return table

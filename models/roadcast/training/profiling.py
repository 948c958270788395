"""Measuring an exported model on the frames that training set aside."""

import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from roadcast.codec.codec import Codec
from roadcast.codec.profile import DepthProfile, size_scale, write_profile
from roadcast.codec.sizes import work_scale
from roadcast.codec.stream import BASE_DEPTH, read_stream
from roadcast.evaluation.judge import vehicle_ap50
from roadcast.media.dataset import Dataset
from roadcast.media.pictures import read_picture
from roadcast.media.progress import progress
from roadcast.perception import Detector
from roadcast.training.motions import driven

_MEASURED_DEPTHS = (1, 2, 4, 8, 16, 17, 20, 24)
_DETAIL_FRAMES, _TIMED_DRIVES = 32, 8
"""Fewer frames serve for the detail layers, which are slow, and for timing predicted frames."""


def write_measured_profile(model: Path, dataset: Dataset, frames: int, detector_path: Path | None) -> None:
    """A layered model is measured at some depths; the depths between are interpolated in log depth."""
    codec = Codec.load(model)
    codec.warm_up()
    detector = Detector.load(detector_path) if detector_path and dataset.class_names else None
    dataset = replace(dataset, paths=dataset.paths[:frames])
    depths = [depth for depth in codec.depths if depth in _MEASURED_DEPTHS or not codec.layered]
    rows = [_measure(codec, depth, dataset, detector) for depth in depths if depth <= BASE_DEPTH]
    if codec.depths[-1] > BASE_DEPTH:
        few = replace(dataset, paths=dataset.paths[:_DETAIL_FRAMES])
        base, *deeper = (_measure(codec, depth, few, None) for depth in depths if depth >= BASE_DEPTH)
        rows += [_continued(rows[-1], base, row) for row in deeper]

    if not codec.layered:  # each depth has its own networks, so a deeper one may truly be worse
        write_profile(model, tuple(rows))
        return

    def at(depth: int, field: str) -> float:
        # None of these truly falls with depth, and a policy would act on noise that said otherwise.
        logs = np.log(np.maximum.accumulate([max(getattr(row, field), 1e-6) for row in rows]))
        return round(float(np.exp(np.interp(np.log(depth), np.log([row.depth for row in rows]), logs))), 4)

    fields = ["size_bytes", "psnr_db", "encode_ms", "decode_ms"]
    fields += ["vehicle_ap50"] * all(row.vehicle_ap50 is not None for row in rows)
    fields += ["predicted_decode_ms"] * all(row.predicted_decode_ms is not None for row in rows)
    write_profile(
        model,
        tuple(DepthProfile(depth, **{name: at(depth, name) for name in fields}) for depth in codec.depths),
    )


def _continued(last: DepthProfile, base: DepthProfile, row: DepthProfile) -> DepthProfile:
    """`last` plus what `row` adds to `base`, which is the same depth as `last` measured on `row`'s frames."""
    return replace(
        row,
        size_bytes=last.size_bytes + row.size_bytes - base.size_bytes,
        psnr_db=last.psnr_db + row.psnr_db - base.psnr_db,
        vehicle_ap50=last.vehicle_ap50,
    )


def _predicted_decode_ms(codec: Codec, depth: int, dataset: Dataset) -> float | None:
    """On stills that are set in motion."""
    rng, times = np.random.default_rng(0), []
    for sample in islice(dataset, _TIMED_DRIVES * codec.predicts):
        encoder, decoder = codec.video_encoder(), codec.video_decoder()
        for rgb in islice(driven(sample, rng), 3):
            data = encoder.encode(rgb, depth)
            started = time.thread_time()
            decoder.decode(data)
            if read_stream(data).header.predicted:
                times.append(
                    1000 * (time.thread_time() - started) / work_scale(rgb.shape[0], rgb.shape[1], True)
                )
    return float(np.median(times)) if times else None


def _measure(codec: Codec, depth: int, dataset: Dataset, detector: Detector | None) -> DepthProfile:
    streams, figures = [], []
    for sample in progress(dataset, f"Profiling depth {depth}", len(dataset)):
        rgb = read_picture(sample.path)
        started = time.thread_time()  # other work on the machine does not count
        data = codec.encode(rgb, depth)
        encoded = time.thread_time()
        decoded = codec.decode(data)
        to_ms = 1000 / work_scale(rgb.shape[0], rgb.shape[1], codec.layered)
        times = (encoded - started) * to_ms, (time.thread_time() - encoded) * to_ms
        figures.append((len(data) / size_scale(*rgb.shape[:2]), min(cv2.PSNR(rgb, decoded), 99), *times))
        streams.append(data)
    size_bytes, psnr_db = np.mean(figures, 0)[:2]
    encode_ms, decode_ms = np.median(figures, 0)[2:]
    labels = [sample.labels for sample in dataset if sample.labels]
    ap50 = (
        vehicle_ap50(detector, map(codec.decode, streams), labels, dataset.class_names) if detector else None
    )
    return DepthProfile(
        depth, size_bytes, psnr_db, encode_ms, decode_ms, ap50, _predicted_decode_ms(codec, depth, dataset)
    )

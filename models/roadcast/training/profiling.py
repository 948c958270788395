"""Measuring an exported model on the frames that training set aside."""

import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from roadcast.codec.codec import Codec
from roadcast.codec.picture import work_scale
from roadcast.codec.profile import DepthProfile, size_scale, write_profile
from roadcast.evaluation.judge import vehicle_ap50
from roadcast.media.dataset import Dataset
from roadcast.media.pictures import read_picture
from roadcast.media.progress import progress
from roadcast.perception import Detector

_MEASURED_DEPTHS = (1, 2, 4, 8, 16)


def write_measured_profile(model: Path, dataset: Dataset, frames: int, detector_path: Path | None) -> None:
    """A layered model is measured at powers of two; the depths between are interpolated in log depth."""
    codec = Codec.load(model)
    codec.warm_up()
    detector = Detector.load(detector_path) if detector_path and dataset.class_names else None
    dataset = replace(dataset, paths=dataset.paths[:frames])
    rows = [
        _measure(codec, depth, dataset, detector)
        for depth in (_MEASURED_DEPTHS if codec.layered else codec.depths)
    ]

    if not codec.layered:  # each depth has its own networks, so a deeper one may truly be worse
        write_profile(model, tuple(rows))
        return

    def at(depth: int, field: str) -> float:
        # None of these truly falls with depth, and a policy would act on noise that said otherwise.
        logs = np.log(np.maximum.accumulate([max(getattr(row, field), 1e-6) for row in rows]))
        return round(float(np.exp(np.interp(np.log(depth), np.log([row.depth for row in rows]), logs))), 4)

    fields = ["size_bytes", "psnr_db", "encode_ms", "decode_ms"]
    fields += ["vehicle_ap50"] * all(row.vehicle_ap50 is not None for row in rows)
    write_profile(
        model, tuple(DepthProfile(depth, *(at(depth, field) for field in fields)) for depth in codec.depths)
    )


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
    return DepthProfile(depth, size_bytes, psnr_db, encode_ms, decode_ms, ap50)

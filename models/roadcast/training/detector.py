"""Fine-tuning and exporting the detector with ultralytics, kept off the network and the user's files."""

import os
import pickle
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import cv2
import matplotlib
import numpy as np
import torch
import yaml

from roadcast.cache.folders import cache_folder
from roadcast.media.dataset import Dataset, read_dataset
from roadcast.perception.yolo.detector import YoloDetector
from roadcast.perception.yolo.network import STRIDE

_BACKBONE_LAYERS = 10
"""The layers of YOLOv8 up to and including its spatial pyramid pooling."""
_TRIED_SHAPES = ((1280, 720), (640, 480), (720, 1280), (500, 500))
_TRIED_BOXES = 20
_TRIED_FLOOR = 1e-5
"""So low that even noise gives boxes to compare."""
_TRACKERS = ("sync", "clearml", "comet", "dvc", "mlflow", "raytune", "tensorboard", "wandb")


def load_yolo(weights: Path) -> Any:
    """An `ultralytics.YOLO` that reports to nobody and installs nothing: the one way to import it."""
    if not weights.is_file() or weights.suffix != ".pt":  # ultralytics would download it by name
        raise ValueError(f"{weights} is not a YOLO .pt file")
    home = cache_folder() / "ultralytics"
    home.mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(home))
    os.environ.pop("ULTRALYTICS_API_KEY", None)  # with one, training is streamed to their platform
    with redirect_stdout(sys.stderr):  # its log keeps the stream that it finds, and would spoil `--json`
        from ultralytics import utils
        from ultralytics.models import YOLO

    if utils.USER_CONFIG_DIR.is_relative_to(home):  # not so if the caller had imported it already
        utils.SETTINGS.update(dict.fromkeys(_TRACKERS, False))  # type: ignore[no-untyped-call]
        # Even offline, it asks its server for these fonts unless it has them.
        font = Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf"
        for name in ("Arial.ttf", "Arial.Unicode.ttf"):
            shutil.copyfile(font, utils.USER_CONFIG_DIR / name)
    try:
        # Under a plain name: ultralytics drops quotes from a path, and for `yolov5n.pt` fetches another file.
        with tempfile.TemporaryDirectory() as scratch:
            model = YOLO(shutil.copyfile(weights, Path(scratch, "weights.pt")))
    except (pickle.UnpicklingError, EOFError, RuntimeError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{weights} holds no YOLO weights ({type(error).__name__})") from error
    if model.task != "detect":
        raise ValueError(f"{weights} is a {model.task} model, not a detector")
    return model


def export_detector(weights: Path, out: Path, size: int = 640) -> tuple[str, ...]:
    """Write the ONNX file that a receiver loads, if it works, and return its class names."""
    _check_size(size)
    if out.suffix != ".onnx":
        raise ValueError(f"{out} must end in .onnx")
    model = load_yolo(weights)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        model.model.pt_path = str(Path(scratch) / "detector.pt")  # the export lands beside this path
        # Dynamic, so that attention layers, too, take a picture of any shape without padding.
        options = {"imgsz": size, "dynamic": True, "opset": 17, "simplify": False, "device": "cpu"}
        exported = Path(model.export(format="onnx", **options))
        try:
            detector = YoloDetector(exported)
            check_export(detector, model)
        except Exception as error:  # ONNX Runtime's errors share no narrower class
            raise ValueError(
                f"the export of {weights} does not work, so {out} was not written: {error}"
            ) from error
        exported.replace(out)
    return tuple(detector.class_names)


def check_export(detector: YoloDetector, model: Any) -> None:
    """Raise unless it finds the best boxes that ultralytics' `model` does, in pictures of several shapes."""
    noise = np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8)
    for width, height in _TRIED_SHAPES:
        rgb = np.asarray(cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC), np.uint8)
        # Without suppression, whose choice between two near-equal scores differs from processor to processor.
        options = {"imgsz": detector.network.size, "conf": _TRIED_FLOOR, "iou": 1.0, "max_det": _TRIED_BOXES}
        expected = model.predict(rgb[..., ::-1].copy(), device="cpu", verbose=False, **options)[0].boxes.data
        found = detector.candidates(rgb, _TRIED_FLOOR / 2)
        boxes = found.boxes.clip(0, (width, height) * 2)
        for *box, score, class_id in expected.tolist():
            same_box = np.abs(boxes - box).max(1, initial=0) < 1
            if not np.isclose(found.class_scores[same_box, int(class_id)], score, rtol=0.02, atol=1e-6).any():
                raise ValueError(f"it gives other boxes than ultralytics on a {width}x{height} picture")


def finetune(
    data: Path,
    weights: Path,
    out: Path,
    *,
    epochs: int,
    size: int = 640,
    batch: int = 16,
    frames: int | None = None,
    quick: bool = False,
    threads: int = 1,
) -> tuple[str, ...]:
    """Train on the data set's `train` part; write detector.pt and detector.onnx into `out`.

    `quick` is for a CPU: a frozen backbone, no square mosaics, and a step for every batch.
    """
    _check_size(size)
    if (out / "detector.pt").exists() or (out / "detector.onnx").exists():
        raise ValueError(f"{out} already holds a detector: choose another folder")
    dataset = read_dataset(data, "train", limit=frames)
    if not dataset.class_names:
        raise ValueError(f"{data} has no labels: fine-tuning needs a YOLO data.yaml")
    model = load_yolo(weights)
    # Ultralytics sets its own count when it picks the device.
    model.add_callback("on_pretrain_routine_start", lambda _: torch.set_num_threads(threads))
    shortcuts = {"freeze": _BACKBONE_LAYERS, "rect": True, "nbs": batch, "warmup_epochs": 0} if quick else {}
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        model.train(
            data=_stage(dataset, Path(scratch)),
            project=out.absolute(),
            name="run",
            epochs=epochs,
            imgsz=size,
            batch=batch,
            val=False,
            plots=False,
            amp=False,  # its self-check downloads a model
            **shortcuts,
        )
    shutil.copyfile(model.trainer.last, out / "detector.pt")
    return export_detector(out / "detector.pt", out / "detector.onnx", size)


def _stage(dataset: Dataset, folder: Path) -> Path:
    """Links to the pictures, with labels as we read them.

    Given the user's own data set, ultralytics would rewrite JPEGs that it dislikes, leave caches in it,
    run the yaml's download script, and pick its best epoch on the frames that `eval` judges by.
    """
    for index, sample in enumerate(dataset):
        assert sample.labels is not None
        corners = sample.labels.corners
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        # It insists on validating once; one training frame will do.
        for part in ("train", "val") if index == 0 else ("train",):
            (folder / part).mkdir(exist_ok=True)
            link = folder / part / f"{index}{sample.path.suffix}"
            link.symlink_to(sample.path.absolute())
            np.savetxt(link.with_suffix(".txt"), np.column_stack([sample.labels.class_ids, boxes]), "%g")
    spec = {"path": str(folder), "train": "train", "val": "val", "names": list(dataset.class_names)}
    (folder / "data.yaml").write_text(yaml.safe_dump(spec))
    return folder / "data.yaml"


def _check_size(size: int) -> None:
    if size % STRIDE or not 2 * STRIDE <= size <= 4096:
        raise ValueError(f"the size must be a multiple of {STRIDE} from {2 * STRIDE} to 4096, not {size}")

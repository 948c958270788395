"""Export, fine-tuning, and the same boxes as ultralytics itself."""

import os
import socket
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms
from typer.testing import CliRunner

from roadcast.cli.detector import app
from roadcast.evaluation.judge import vehicle_ap50
from roadcast.media.dataset import read_dataset
from roadcast.media.pictures import list_pictures, read_picture
from roadcast.perception import Detector
from roadcast.perception.detections import Candidates
from roadcast.perception.yolo import calibration, sparse_head
from roadcast.training.detector import export_detector, finetune, load_yolo
from tests.evaluation.scenes import NAMES, scene, write_scenes


def write_random_weights(path, family):
    """An untrained network whose boxes vary. Its scores stay short of 1, where the two classes would tie."""
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    model = DetectionModel(f"{family}.yaml", nc=2, verbose=False).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum, module.eps = 1.0, 0.01
            module.weight.data.fill_(0.3)
    for name, branches in model.model[-1].named_children():
        for branch in branches if name.endswith("cv3") else ():
            branch[-1].bias.data.fill_(-1.5)
            branch[-1].weight.data *= 2
    with torch.no_grad():
        model(torch.tensor(np.stack([scene(index)[0] for index in range(4)])).permute(0, 3, 1, 2) / 255)
    torch.save({"model": model.eval()}, path)
    return path


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yolo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROADCAST_CACHE", str(folder))
        (folder / "empty.pt").touch()
        with pytest.raises(ValueError, match=r"empty\.pt holds no YOLO weights"):
            load_yolo(folder / "empty.pt")
        yield write_random_weights(folder / "random.pt", "yolov8n")


def test_a_first_use_prints_nothing_into_a_commands_json(weights, tmp_path):
    program = "import pathlib, sys, roadcast.training.detector as d; d.load_yolo(pathlib.Path(sys.argv[1]))"
    environment = os.environ | {"ROADCAST_CACHE": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", program, weights], env=environment, capture_output=True)
    assert (run.returncode, run.stdout) == (0, b"") and b"Ultralytics Settings" in run.stderr


def assert_same_boxes(detector, yolo, rgb, size, **options):
    """Before suppression, and away from the score floor: there rounding decides, and so the processor."""
    for picture in (rgb, rgb[:, : rgb.shape[0] * 4 // 3], np.rot90(rgb), rgb[:-13, :-7]):
        bgr = picture[..., ::-1].copy()
        result = yolo.predict(bgr, imgsz=size, conf=0.18, iou=1.0, max_det=9999, verbose=False, **options)
        theirs = result[0].boxes.data.numpy()
        ours = detector.candidates(picture, 0.18)
        boxes = ours.boxes.clip(0, picture.shape[1::-1] * 2)
        same_box = np.abs(boxes[:, None] - theirs[:, :4]).max(2) < 0.1
        same = same_box & (np.abs(ours.class_scores[:, theirs[:, 5].astype(int)] - theirs[:, 4]) < 0.001)
        assert same[:, theirs[:, 4] > 0.185].any(0).all()
        assert same[ours.class_scores.max(1) > 0.185].any(1).all()
    assert (theirs[:, 4] > 0.185).sum() > 1


RGB = cv2.resize(scene(1)[0], (256, 144))


@pytest.mark.usefixtures("weights")
@pytest.mark.parametrize("family", ["yolov5n", "yolov8n", "yolo11n", "yolo26n"])
def test_an_export_gives_ultralytics_boxes(family, tmp_path):
    weights = write_random_weights(tmp_path / f"Jo's {family}.pt", family)
    weights.with_suffix(".onnx").write_text("the user's own")
    assert export_detector(weights, tmp_path / "a.onnx", 128) == ("0", "1")
    assert weights.with_suffix(".onnx").read_text() == "the user's own"
    assert_same_boxes(Detector.load(tmp_path / "a.onnx"), load_yolo(weights), RGB, 128)


@pytest.mark.usefixtures("weights")
def test_attention_and_depthwise_convolutions_survive_8_bits(tmp_path, monkeypatch):
    export_detector(write_random_weights(tmp_path / "a.pt", "yolo26n"), tmp_path / "a.onnx", 128)
    exact, pictures = Detector.load(tmp_path / "a.onnx"), [scene(index % 4)[0] for index in range(8)]
    monkeypatch.setattr(calibration, "_SURE_SCORE", 0.2)
    monkeypatch.setattr(calibration, "_LEAST_AGREEMENT", 0)
    calibration.quantize(exact, pictures, tmp_path / "8.onnx")
    scores = [
        each.candidates(pictures[1], 1e-9).class_scores
        for each in (exact, Detector.load(tmp_path / "8.onnx"))
    ]
    assert np.corrcoef(*map(np.ravel, scores))[0, 1] > 0.8


@pytest.mark.usefixtures("weights")
@pytest.mark.parametrize(
    ("family", "padded", "options"),
    [("yolov8n", False, {}), ("yolo11n", True, {}), ("yolo26n", True, {"nms": False})],
)
def test_ultralytics_own_export_of_one_size_takes_any_shape(family, padded, options, tmp_path):
    """Attention layers fix the input's size. With `nms=False`, YOLO26 is exported end to end."""
    yolo = load_yolo(write_random_weights(tmp_path / "a.pt", family))
    yolo.model.pt_path = str(tmp_path / "a.pt")
    exported = yolo.export(format="onnx", imgsz=64, simplify=False, **options)
    assert_same_boxes(Detector.load(exported), yolo, RGB, 64, rect=not padded, **options)


def test_an_export_that_does_not_work_is_not_written(weights, tmp_path, monkeypatch):
    monkeypatch.setitem(sparse_head._CONSTANTS, "half", np.float32(0))
    with pytest.raises(ValueError, match="other boxes than ultralytics"):
        export_detector(weights, tmp_path / "a.onnx", 256)
    assert not list(tmp_path.iterdir())


def test_suppression_keeps_what_ultralytics_keeps():
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 30, (250, 2))
    boxes = np.float32(np.hstack([corners, corners + rng.choice([41, 47, 53], (250, 2))]))
    class_scores = np.float32(0.3 + rng.permutation(500).reshape(250, 2) / 1000)
    arrays = boxes, class_scores.max(1), class_scores.argmax(1)
    kept = batched_nms(*map(torch.tensor, arrays), 0.7).numpy()
    assert 20 < len(kept) < 200
    assert Candidates(boxes, class_scores, 100, 100).select(0.25).boxes.tolist() == boxes[kept].tolist()


def test_real_weights_give_ultralytics_boxes(weights, shared):
    detector = Detector.load(shared / "models/yolov8n-384x640.onnx")
    rgb = read_picture(list_pictures(shared / "data/bdd100k/val")[0])
    assert_same_boxes(detector, load_yolo(shared / "models/yolov8n.pt"), rgb, (384, 640))


def test_finetuning_contacts_nobody_and_leaves_the_data_alone(weights, tmp_path, monkeypatch):
    data = write_scenes(tmp_path / "data", 4, ".jpg")
    with (tmp_path / "data/images/f0.jpg").open("ab") as picture:
        picture.write(b"a camera's trailer")
    files = [path for path in sorted(data.parent.rglob("*")) if path.is_file()]
    before = [path.read_bytes() for path in files]
    lookups = []

    def refuse(*arguments, **_):
        lookups.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    out = tmp_path / "out"
    options = ["--weights", str(weights), "-o", str(out), "--epochs", "1", "--size", "64", "--quick"]
    assert CliRunner().invoke(app, ["finetune", str(data), *options], catch_exceptions=False).exit_code == 0
    assert not lookups
    assert [path.read_bytes() for path in sorted(data.parent.rglob("*")) if path.is_file()] == before

    detector, dataset = Detector.load(out / "detector.onnx"), read_dataset(data)
    assert detector.class_names == tuple(NAMES)
    pictures = [read_picture(sample.path) for sample in dataset]
    assert vehicle_ap50(detector, pictures, [sample.labels for sample in dataset], NAMES) is not None
    with pytest.raises(ValueError, match="already holds"):
        finetune(data, weights, out, epochs=1)

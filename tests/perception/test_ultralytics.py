"""Export, fine-tuning, and the same boxes as ultralytics itself."""

import socket

import cv2
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from roadcast.cli.detector import app
from roadcast.evaluation.judge import vehicle_ap50
from roadcast.media.dataset import read_dataset
from roadcast.media.pictures import list_pictures, read_picture
from roadcast.perception import Detector
from roadcast.training.detector import export_detector, finetune, load_yolo
from tests.evaluation.scenes import NAMES, scene, write_scenes


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """YOLOv8n with random weights, its batch norms settled so that scores and boxes vary."""
    folder = tmp_path_factory.mktemp("yolo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROADCAST_CACHE", str(folder))
        (folder / "empty.pt").touch()
        with pytest.raises(ValueError, match=r"empty\.pt holds no YOLO weights"):
            load_yolo(folder / "empty.pt")
        from ultralytics.nn.tasks import DetectionModel

        torch.manual_seed(0)
        model = DetectionModel("yolov8n.yaml", nc=2, verbose=False).train()
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
                module.weight.data.fill_(0.3)
        for branch in model.model[-1].cv3:
            branch[-1].bias.data.fill_(-3)
            branch[-1].weight.data *= 10
        with torch.no_grad():
            model(torch.tensor(np.stack([scene(index)[0] for index in range(4)])).permute(0, 3, 1, 2) / 255)
        torch.save({"model": model.eval()}, folder / "random.pt")
        yield folder / "random.pt"


def assert_same_boxes(detector, yolo, rgb, size):
    for picture in (rgb, rgb[:, : rgb.shape[0] * 4 // 3], np.rot90(rgb), rgb[:-13, :-7]):
        theirs = yolo.predict(picture[..., ::-1].copy(), imgsz=size, conf=0.2, verbose=False)[0].boxes
        ours = detector.detect(picture, 0.2)
        # Nearly equal scores may swap places.
        rows = np.column_stack([ours.boxes, ours.scores * 100, ours.class_ids])
        distances = np.abs(rows[:, None] - theirs.data.numpy() * [1, 1, 1, 1, 100, 1]).max(2)
        assert len(ours) == len(theirs)
        assert (distances < 0.1).any(0).all()
    assert len(ours) > 1


def test_an_export_gives_ultralytics_boxes(weights, tmp_path):
    weights.with_suffix(".onnx").write_text("the user's own")
    assert export_detector(weights, tmp_path / "a.onnx", 128) == ("0", "1")
    assert weights.with_suffix(".onnx").read_text() == "the user's own"
    rgb = cv2.resize(scene(1)[0], (256, 144))
    assert_same_boxes(Detector.load(tmp_path / "a.onnx"), load_yolo(weights), rgb, 128)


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

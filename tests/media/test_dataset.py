import numpy as np
import pytest

from roadcast.media.dataset import read_dataset
from roadcast.media.labels import road_user
from roadcast.media.pictures import write_picture


@pytest.fixture
def root(tmp_path):
    for folder in ("images/val", "labels/val"):
        (tmp_path / folder).mkdir(parents=True)
    for stem, rows in (("a", "1 0.5 0.5 0.5 0.25\n"), ("b", "")):
        write_picture(tmp_path / f"images/val/{stem}.png", np.zeros((8, 16, 3), np.uint8))
        (tmp_path / f"labels/val/{stem}.txt").write_text(rows)
    (tmp_path / "data.yaml").write_text("val: images/val\nnames: {0: Pedestrian, 1: car, 2: sign}\n")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels/val/a.txt", "1 0.5 0.5 0.5 0.25"),
        ("labels/val/a.txt", "\ufeff\r\n1.0\t.5\t5e-1  0.5 0.25 \r\n\r\n"),
        ("labels/val/a.txt", "1 0.25 0.375 0.75 0.375 0.5 0.625"),
        ("data.yaml", "path: /gone\nval: [../images/val]\nnames: [Pedestrian, car, sign]"),
        ("data.yaml", "path: D:\\sets\\cars\nvalid: images\\val\nnames: [Pedestrian, car, sign]"),
        ("data.yaml", "val: /content/cars-3/images/val/\nnames: [Pedestrian, car, sign]"),
        ("data.yaml", "path: ../datasets/cars/images\nval: val\nnames: [Pedestrian, car, sign]"),
        ("data.yaml", "val: images/val\nnames: [Pedestrian\u00a0, \u200bcar, sign]"),
        ("labels/val/a.txt", "1 0.5 0.5 0.5 0.25 0.3 0.4 2 0 0 0"),
        ("labels/val/a.txt", "1 0.5 0.5 0.5 0.25 0.3 0.4 1"),
    ],
)
def test_a_labelled_set_however_it_was_saved(root, name, text):
    (root / name).write_bytes(text.encode())
    dataset = read_dataset(root)
    assert [road_user(name) for name in dataset.class_names] == ["person", "vehicle", None]
    first, second = dataset
    assert first.labels.pixel_boxes(16, 8).tolist() == [[4, 3, 12, 5]]
    assert first.labels.class_ids.tolist() == [1]
    assert second.labels.corners.shape == (0, 4)


@pytest.mark.parametrize(
    "line",
    [
        "./../images/val/{}.png",
        "images/val/{}.png",
        "data/images/val/{}.png",
        "images\\val\\{}.png ",
        '"C:\\Users\\me\\cars\\images\\val\\{}.png"',
        "/content/cars/images/val/{}.png",
    ],
)
def test_a_list_of_pictures_as_other_tools_write_it(root, line):
    (root / "splits").mkdir()
    (root / "splits/val.txt").write_text("\r\n".join(map(line.format, "ba")) + "\r\n\r\n")
    (root / "data.yaml").write_text("val: splits/val.txt\nnames: [Pedestrian, car]")
    assert [len(sample.labels.corners) for sample in read_dataset(root)] == [0, 1]


def test_a_missing_split_is_not_taken_for_the_folder_of_all_splits(root):
    (root / "data.yaml").write_text("val: /content/cars/valid/images\nnames: [Pedestrian, car]")
    with pytest.raises(ValueError, match="valid/images, which does not exist"):
        read_dataset(root)


def test_declared_keypoints_leave_the_box_alone(root):
    (root / "data.yaml").write_text(
        "val: images/val\nkpt_shape: [2, 2]\nnames: [traffic\u00a0light, car]", "utf-8"
    )
    (root / "labels/val/a.txt").write_text("1 0.5 0.5 0.5 0.25 0.3 0.4 -1 1.2")
    dataset = read_dataset(root)
    assert dataset.class_names == ("traffic light", "car")
    assert dataset[0].labels.pixel_boxes(16, 8).tolist() == [[4, 3, 12, 5]]
    (root / "labels/val/a.txt").write_text("1 0.5 0.5 0.5 0.25 0.3 0.4")
    with pytest.raises(ValueError, match="line 1: by kpt_shape, a row holds 9 numbers, not 7"):
        read_dataset(root)


def test_a_plain_folder_is_unlabelled_not_empty(root):
    assert [sample.labels for sample in read_dataset(root / "images")] == [None, None]
    assert len(read_dataset(root / "images", limit=1)) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels/val/b.txt", None, r"b\.txt is missing"),
        ("labels/val/b.txt", "\n1 8 4 2 2", r"b\.txt, line 2: .*not pixels"),
        ("labels/val/b.txt", "1 nan .5 .5 .5", r"b\.txt, line 1"),
        ("labels/val/b.txt", "3 .5 .5 .5 .5", r"b\.txt, line 1: class 3"),
        ("labels/val/b.txt", "1;0,5;0,5;0,5;0,5", r"b\.txt, line 1: expected"),
        ("images/val/b.png", "text", r"b\.png"),
        ("data.yaml", "val: [", r"data\.yaml is not valid"),
        ("data.yaml", "train: images/val\nnames: [a]", "no 'val:'"),
        ("data.yaml", "val: pictures\nnames: [a]", "pictures, which does not exist"),
        ("data.yaml", "val: images/val\nnames: {1: a}", "counts from 0"),
    ],
)
def test_a_fault_names_its_file(root, name, text, message):
    if text is None:
        (root / name).unlink()
    else:
        (root / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_dataset(root / "data.yaml")

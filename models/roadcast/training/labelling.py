"""Model-labelled boxes: a detector of the user's choice labels the pictures that have none."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from roadcast.evaluation.detectors import named_detector
from roadcast.evaluation.judge import MODEL_LABEL_SCORE
from roadcast.media.dataset import Dataset
from roadcast.media.labels import Labels, road_user, write_labels
from roadcast.media.pictures import read_picture
from roadcast.media.progress import progress
from roadcast.training.machine import Machine

_CLASSES_FILE = "classes.json"


class Labeller:
    def __init__(self, name: str, threads: int) -> None:
        self._detector = detector = named_detector(name, threads)
        if not any(map(road_user, detector.class_names)):
            raise ValueError(f"{name} knows no vehicle or person: it has {', '.join(detector.class_names)}")
        self.name = Path(name).name
        self.digest = hashlib.sha256(detector.path.read_bytes()).hexdigest()[:12]

    def label(self, datasets: Sequence[Dataset], folder: Path, where: Machine) -> None:
        """Writes the label files that `folder` lacks, so it resumes. The processes share the work."""
        folder.mkdir(parents=True, exist_ok=True)
        if where.rank == 0:
            (folder / _CLASSES_FILE).write_text(json.dumps(list(self._detector.class_names)))
        files = {
            replace(dataset, label_folder=folder).label_path(picture): picture
            for dataset in datasets
            if not dataset.class_names
            for picture in map(Path, dataset.paths)
        }
        to_do = [file for file in list(files)[where.rank :: where.processes] if not file.exists()]
        for file in progress(to_do, f"Labelling with {self.name}", len(to_do)):
            rgb = read_picture(files[file])
            found = self._detector.detect(rgb, MODEL_LABEL_SCORE)
            corners = np.asarray(found.boxes / np.tile(rgb.shape[1::-1], 2), np.float32)
            write_labels(file, Labels(corners, found.class_ids))
        where.wait_for_all()


def with_labels(dataset: Dataset, folder: Path) -> Dataset:
    """With the boxes that `Labeller.label` wrote, unless it has its own or some picture was not labelled."""
    if dataset.class_names or not (folder / _CLASSES_FILE).exists():
        return dataset
    names = tuple(json.loads((folder / _CLASSES_FILE).read_text()))
    labelled = replace(dataset, class_names=names, label_folder=folder)
    return labelled if all(labelled.label_path(Path(path)).exists() for path in dataset.paths) else dataset

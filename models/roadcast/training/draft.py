"""A model folder in the making. It changes part by part, keeps the better of each, and resumes."""

import hashlib
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from roadcast.codec.model import RETIRED_FOLDER, Model, Variant
from roadcast.codec.transform.graphs import ENCODER_FILE
from roadcast.training.comparison import EVEN_STILLS, STILLS, VIDEO_FRAMES, Comparison, Use
from roadcast.training.loop import say
from roadcast.training.origins import IMPORTANCE, read_origins, restrictions, write_origins
from roadcast.training.trainable import TRAINABLE_FILE, copy_model

COMPARISON_FILE = "comparison.txt"

_WORK_FOLDER = ".partial"
_LEAST_GAIN_DB = 0.01

Change = Callable[[Path], None]
"""Changes the model in a folder."""


def check_is_new(out: Path) -> None:
    if out.exists() and any(each.name != _WORK_FOLDER for each in out.iterdir()):
        raise ValueError(f"{out} is not empty: streams that its model wrote would no longer decode")


class Draft:
    """After each change the model lies in a folder named by the change's number, which appears only whole."""

    def __init__(
        self, out: Path, inputs: object, comparison: Comparison, *, adapts: bool, keep_new: bool
    ) -> None:
        """It goes on from an earlier draft in `out` that had the same `inputs`.

        If it `adapts`, it starts as the comparison's baseline, and otherwise empty.
        """
        self._out, self._comparison = out, comparison
        self.adapts, self._keep_new = adapts, keep_new
        name = hashlib.sha256(ascii((inputs, keep_new)).encode()).hexdigest()[:12]
        self.work = out / _WORK_FOLDER / name
        (self.work / "0").mkdir(parents=True, exist_ok=True)
        self._done = max(int(each.name) for each in self.work.iterdir() if each.name.isdecimal())
        self._asked = 0
        if self._done:
            say(f"{out} resumes with the parts that are made")
        if adapts:
            self.change(partial(_start_from, comparison.baseline))

    @property
    def folder(self) -> Path:
        return self.work / str(self._done)

    def change(self, make: Change) -> None:
        self._asked += 1
        if self._asked <= self._done:
            return
        before, candidate = self.folder, self.work / "candidate"
        shutil.rmtree(candidate, ignore_errors=True)
        make(shutil.copytree(before, candidate))
        candidate.rename(self.work / str(self._asked))
        self._done = self._asked
        shutil.rmtree(before)

    def offer(self, part: str, use: Use, make: Change) -> None:
        """Where there is a part already, the new one replaces it only if it serves `use` better."""
        self.change(partial(self._make_and_choose, part, use, make) if self.adapts else make)

    def finish(self) -> None:
        """Says how the whole compares with the baseline, and moves it into place."""
        self.change(self._sum_up)
        for made in list(self.folder.iterdir()):
            made.rename(self._out / made.name)
        shutil.rmtree(self._out / _WORK_FOLDER)
        say((self._out / COMPARISON_FILE).read_text("utf-8").rstrip())
        say(f"Wrote {self._out}. Name it with --model.")
        for sentence in restrictions(read_origins(self._out, [IMPORTANCE, *Model(self._out).variants])):
            say(sentence)

    def _make_and_choose(self, part: str, use: Use, make: Change, candidate: Path) -> None:
        make(candidate)
        old, new = (self._comparison.score(each, use) for each in (self.folder, candidate))
        keeps_new = self._keep_new or new - old >= _LEAST_GAIN_DB
        if not keeps_new:
            shutil.rmtree(candidate)
            shutil.copytree(self.folder, candidate)
        _note(
            candidate,
            f"{part}: kept the {'new' if keeps_new else 'old'} one. "
            f"On {use.name}, the old gives {old:.2f} dB and the new {new:.2f} dB.",
        )

    def _sum_up(self, candidate: Path) -> None:
        comparison, other = self._comparison, "the starting model" if self.adapts else "the shipped one"
        for use in filter(comparison.covers, (EVEN_STILLS, STILLS, VIDEO_FRAMES)):
            old, new = (comparison.score(each, use) for each in (comparison.baseline, candidate))
            _note(candidate, f"On {use.name}, this model gives {new:.2f} dB and {other} {old:.2f} dB.")


def retire(folder: Path, name: str) -> None:
    """Makes room for a new variant. Any that was there keeps what it needs to decode its streams."""
    if (folder / name).exists():
        retired = folder / RETIRED_FOLDER / Variant(folder / name).settings.model_id / name
        unused = shutil.ignore_patterns(ENCODER_FILE, TRAINABLE_FILE)
        shutil.copytree(folder / name, retired, ignore=unused, dirs_exist_ok=True)
        shutil.rmtree(folder / name)


def _start_from(model: Path, folder: Path) -> None:
    copy_model(model, folder)
    write_origins(folder, read_origins(model, [IMPORTANCE, *Model(model).variants]))


def _note(folder: Path, sentence: str) -> None:
    with (folder / COMPARISON_FILE).open("a", encoding="utf-8") as file:
        print(sentence, file=file)

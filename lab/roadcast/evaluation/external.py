"""Another codec's output, scored from its pictures and sizes."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from roadcast.evaluation.material import SourceFrame
from roadcast.evaluation.settings import Decode, Encode, Setting
from roadcast.media.pictures import (
    Rgb,
    by_stem,
    check_picture,
    is_picture,
    list_files,
    list_pictures,
    read_picture,
)

SIZES_FILE = "sizes.csv"
EXTERNAL = "external"


@dataclass(frozen=True)
class External(Setting):
    pictures: dict[str, Path] = field(compare=False)
    sizes: dict[str, int] = field(compare=False)

    def encoder(self, first: SourceFrame) -> Encode:
        return lambda _: b""

    def decoder(self) -> Decode:
        return lambda _, frame: self._picture(frame)

    def size_bytes(self, data: bytes, frame: SourceFrame) -> int:
        return self.sizes[frame.name]

    def _picture(self, frame: SourceFrame) -> Rgb:
        rgb = read_picture(self.pictures[frame.name])
        if rgb.shape != frame.rgb.shape:
            sizes = ["{1}x{0}".format(*picture.shape) for picture in (rgb, frame.rgb)]
            raise ValueError(f"{self.pictures[frame.name]} is {sizes[0]}, but its original is {sizes[1]}")
        return rgb


def external_settings(folder: Path, names: Sequence[str]) -> list[Setting]:
    """`folder` holds one setting, or a folder for each. `names` are the frames that each must have."""
    if len(set(names)) < len(names):
        raise ValueError("outside pictures are matched by stem, but two originals share one: rename one")
    places = sorted({path.parent for path in list_pictures(folder)})
    if not places:
        raise ValueError(f"{folder} holds no pictures")
    codec = folder.resolve().name
    levels = [place.relative_to(folder).as_posix() for place in places]
    return [
        External(f"{EXTERNAL} {codec}", EXTERNAL, level, *_read_place(place, names))
        for place, level in zip(places, levels, strict=True)
    ]


def _read_place(place: Path, names: Sequence[str]) -> tuple[dict[str, Path], dict[str, int]]:
    files = [path for path in list_files(place) if path.parent == place]
    pictures = by_stem(filter(is_picture, files))
    if table := next((path for path in files if path.name.casefold() == SIZES_FILE), None):
        sizes = _read_sizes(table, set(names))
    else:
        streams = by_stem(path for path in files if not is_picture(path))
        sizes = {stem: path.stat().st_size for stem, path in streams.items()}
    for name in names:
        if name not in pictures:
            raise ValueError(f"{place} has no picture for {name}")
        if not sizes.get(name):
            raise ValueError(
                f"{place} has no size for {name}: give a row 'name,bytes' in {SIZES_FILE}, "
                f"or without that file put the stream beside the picture, as {name}.bin"
            )
        check_picture(pictures[name])
    return pictures, sizes


def _read_sizes(table: Path, names: set[str]) -> dict[str, int]:
    """Rows that name no frame, such as titles, are passed over. Beyond two columns, one is headed `bytes`."""
    sizes: dict[str, int] = {}
    column, width = None, 2
    for number, line in enumerate(table.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        delimiter = next((mark for mark in ";\t" if mark in line), ",")
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
        if "bytes" in (headings := [cell.casefold() for cell in cells]):
            column, width = headings.index("bytes"), len(cells)
        if column is None:
            labels, values = cells[:1], [cell for cell in cells[1:] if cell]
        else:
            labels, values = cells[:column] + cells[column + 1 :], cells[column : column + 1]
        name = next((stem for label in labels for stem in (label, Path(label).stem) if stem in names), None)
        if name is None:
            continue
        # 1,234 and 1.234 are each a thousand in one country and a fraction in another.
        whole = re.fullmatch(r"(\d+)(\.00?)?", " ".join(values))
        if not whole or any(cells[width:]):
            raise ValueError(
                f"{table}, line {number}: expected a name and bytes in plain digits, not {line!r}"
            )
        if sizes.setdefault(name, int(whole[1])) != int(whole[1]):
            raise ValueError(f"{table}, line {number}: {name} has two different sizes")
    return sizes

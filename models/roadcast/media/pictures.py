"""Picture files to and from upright 8-bit RGB arrays."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from roadcast.codec.stream import MAX_PIXELS, size_fault
from roadcast.media.levels import Levels, Pixels
from roadcast.media.levels import Rgb as Rgb

PICTURE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
    | {".pbm", ".pfm", ".pgm", ".pnm", ".ppm"}
)
# The bytes may be a stranger's, and some of Pillow's other readers start programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "PPM")
_QUALITY = 90
_PNG_HEADER_BYTES = 33
"""The signature and the IHDR chunk."""
_TIFF_MARKS = (b"II*\0", b"MM\0*")
_DECIMAL = re.compile(r"(?<!\d)(?<!\d\.)(\d+)\.(\d+)(?!\.?\d)")
"""Such as 12.05, and no part of a date such as 2024.01.31."""
_DIGITS = 24
"""Numbers in names are padded to this many digits, which is more than a time in nanoseconds has."""


class PictureError(ValueError):
    """The picture cannot be read; the message names it and says why."""


def read_picture(source: Path | bytes, *, max_pixels: int = MAX_PIXELS) -> Rgb:
    """Decode a picture of any depth or colour model. Transparency is dropped."""
    return Levels().rgb(read_pixels(source, max_pixels=max_pixels))


def read_pixels(source: Path | bytes, *, max_pixels: int = MAX_PIXELS) -> Pixels:
    """Upright, with grey as one channel and deep values as they are stored."""
    with _opened(source) as file:
        image = _checked_header(file, max_pixels)
        if image is None or _is_deep_colour(image):
            return _read_deep(file)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "L" or image.mode[0] in "IF":  # grey of 8, 16 or 32 bits
            return np.asarray(image)
        image.info.pop("transparency", None)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def check_picture(path: Path) -> None:
    """Raise what `read_picture` would raise, at less cost."""
    with _opened(path) as file:
        if image := _checked_header(file, MAX_PIXELS):
            image.draft("L", (1, 1))
            image.load()
        else:
            _read_deep(file)


def write_picture(path: Path, rgb: Rgb) -> None:
    """The suffix chooses the format."""
    if path.suffix.lower() == ".png":
        path.write_bytes(png_bytes(rgb))
    else:
        Image.fromarray(rgb).save(path, quality=_QUALITY)


def picture_bytes(rgb: Rgb, kind: Literal["jpeg", "png"]) -> bytes:
    if kind == "png":
        return png_bytes(rgb)
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, kind, quality=_QUALITY)
    return buffer.getvalue()


def png_bytes(rgb: Rgb, comment: str = "") -> bytes:
    """OpenCV takes half of Pillow's least time, as it does not try every filter on every row."""
    import cv2  # slow to load, and not needed to read most pictures

    data = cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
    if not comment:
        return data
    text = io.BytesIO()
    PngImagePlugin.putchunk(text, b"tEXt", b"Comment\0" + comment.encode("latin-1"))
    return data[:_PNG_HEADER_BYTES] + text.getvalue() + data[_PNG_HEADER_BYTES:]


def list_files(folder: Path, is_one_file: Callable[[Path], bool] = lambda _: False) -> list[Path]:
    """Every file under `folder` that is not hidden, in the order in which numbered frames were taken.

    A folder for which `is_one_file` holds is listed itself, in place of what is in it.
    """
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    files = []
    for path in _in_frame_order([path for path in folder.iterdir() if not path.name.startswith(".")]):
        files += list_files(path, is_one_file) if path.is_dir() and not is_one_file(path) else [path]
    return files


def list_pictures(folder: Path) -> list[Path]:
    return [path for path in list_files(folder) if is_picture(path)]


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def safe_name(text: str) -> str:
    """A stranger's text, such as a camera's name, as part of a file's or a topic's."""
    return re.sub(r"\W+", "_", text, flags=re.ASCII)


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """For outputs named after their inputs: refuses two that would share a name."""
    seen: dict[str, Path] = {}
    for path in paths:
        # Letter case does not tell files apart on macOS or Windows.
        if (first := seen.setdefault(path.stem.casefold(), path)) != path:
            raise ValueError(f"{first} and {path} have the same stem: rename one")
    return {path.stem: path for path in seen.values()}


def _in_frame_order(paths: list[Path]) -> list[Path]:
    """frame2 before frame10, 12.15 before 12.2, and `a.png` before `a (1).png`."""
    stems = {path: (path.stem if path.suffix[1:2].isalpha() else path.name).casefold() for path in paths}
    # Digits after a point are a fraction, unless they count as 1.9, 1.10 do. No count is written 1.05.
    after_point = [digits for stem in stems.values() for _, digits in _DECIMAL.findall(stem) if digits[1:]]
    fractions = any(each[0] == "0" for each in after_point) or all(each[-1] != "0" for each in after_point)

    def key(path: Path) -> tuple[str, str]:
        stem = stems[path]
        if fractions:
            stem = _DECIMAL.sub(lambda number: f"{number[1]}.{number[2].ljust(_DIGITS, '0')}", stem)
        return re.sub(r"\d+", lambda digits: digits[0].zfill(_DIGITS), stem), path.name

    return sorted(paths, key=key)


@contextmanager
def _opened(source: Path | bytes) -> Iterator[BinaryIO]:
    """Turns whatever goes wrong with the file into a `PictureError` that names it."""
    name = "the picture" if isinstance(source, bytes) else str(source)
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            yield file
    except Exception as error:  # Pillow's readers raise all sorts on damaged input
        raise PictureError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def _checked_header(file: BinaryIO, max_pixels: int) -> Image.Image | None:
    """Checks the size before any pixel is read. None for a TIFF of a number type that Pillow lacks."""
    try:
        image = Image.open(file, formats=_FORMATS)
        width, height = image.size
    except Image.DecompressionBombError:
        raise ValueError(f"it is over the limit of {max_pixels:,} pixels") from None
    except UnidentifiedImageError:
        image, (width, height) = None, _tiff_size(file)
    if width * height > max_pixels:
        raise ValueError(f"{width}x{height} is over the limit of {max_pixels:,} pixels")
    if fault := size_fault(width, height):
        raise ValueError(fault)
    return image


def _tiff_size(file: BinaryIO) -> tuple[int, int]:
    file.seek(0)
    header = file.read(8)
    if not header.startswith(_TIFF_MARKS):
        raise ValueError(f"it is none of {', '.join(_FORMATS)}")
    tags = TiffImagePlugin.ImageFileDirectory_v2(header)
    file.seek(tags.next)
    tags.load(file)
    if TiffImagePlugin.IMAGEWIDTH not in tags or TiffImagePlugin.IMAGELENGTH not in tags:
        raise ValueError("it is damaged or cut short")
    return tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]


def _is_deep_colour(image: Image.Image) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit picture black."""
    tiles = getattr(image, "tile", [])
    return image.format in ("PNG", "TIFF") and image.mode[:3] == "RGB" and ";16" in str(tiles[:1])


def _read_deep(file: BinaryIO) -> Pixels:
    import cv2

    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if values is None:
        raise ValueError("it is damaged, or holds a type of number that cannot be read")
    return values if values.ndim == 2 else values[..., 2::-1]

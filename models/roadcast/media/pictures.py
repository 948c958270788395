"""Picture files to and from upright 8-bit RGB arrays."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from roadcast.codec.stream import MAX_PIXELS, size_fault

Rgb = NDArray[np.uint8]
"""Height x width x 3."""

PICTURE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# The bytes may be a stranger's, and some of Pillow's other readers start programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "PPM")
_SAVE_OPTIONS = {"quality": 90, "compress_level": 1}


class PictureError(ValueError):
    """The picture cannot be read; the message names it and says why."""


def read_picture(source: Path | bytes, *, max_pixels: int = MAX_PIXELS) -> Rgb:
    """Decode a picture of any depth or colour model. Transparency is dropped."""
    with _opened(source, max_pixels) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip rather than scale
            return np.dstack([(np.asarray(image) >> 8).astype(np.uint8)] * 3)
        image.info.pop("transparency", None)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def check_picture(path: Path) -> None:
    """Raise what `read_picture` would raise, at less cost."""
    with _opened(path, MAX_PIXELS) as image:
        image.draft("L", (1, 1))
        image.load()


def write_picture(path: Path, rgb: Rgb) -> None:
    """The suffix chooses the format."""
    Image.fromarray(rgb).save(path, None, **_SAVE_OPTIONS)


def picture_bytes(rgb: Rgb, kind: Literal["jpeg", "png"]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, kind, **_SAVE_OPTIONS)
    return buffer.getvalue()


def list_files(folder: Path) -> list[Path]:
    """Every file under `folder` that is not hidden, with frame2 before frame10."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    files = []
    for path in sorted(folder.iterdir(), key=_natural_order):
        if not path.name.startswith("."):
            files += list_files(path) if path.is_dir() else [path]
    return files


def list_pictures(folder: Path) -> list[Path]:
    return [path for path in list_files(folder) if is_picture(path)]


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """For outputs named after their inputs: refuses two that would share a name."""
    seen: dict[str, Path] = {}
    for path in paths:
        # Letter case does not tell files apart on macOS or Windows.
        if (first := seen.setdefault(path.stem.casefold(), path)) != path:
            raise ValueError(f"{first} and {path} have the same stem: rename one")
    return {path.stem: path for path in seen.values()}


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), path.name)


@contextmanager
def _opened(source: Path | bytes, max_pixels: int) -> Iterator[Image.Image]:
    """Only the header has been read when the size is checked."""
    name = "the picture" if isinstance(source, bytes) else str(source)
    try:
        with Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS
        ) as image:
            if image.width * image.height > max_pixels:
                raise ValueError(f"{image.width}x{image.height} is over the limit of {max_pixels:,} pixels")
            if fault := size_fault(*image.size):
                raise ValueError(fault)
            yield image
    except UnidentifiedImageError:
        raise PictureError(f"cannot read {name}: it is none of {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise PictureError(f"cannot read {name}: it is over the limit of {max_pixels:,} pixels") from None
    except Exception as error:  # Pillow's readers raise all sorts on damaged input
        raise PictureError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error

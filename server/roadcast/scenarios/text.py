"""What the readers of users' files share."""

import re
from pathlib import Path

# Numbers whose thousands are marked beyond doubt: 1,234,567 or 1 234, and 1.234,5.
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:([,. '\u00a0\u202f])\d{3})(?:\1\d{3})+|[+-]?\d{1,3}(?:([ '\u00a0\u202f])\d{3})"
)
_GROUPED_WITH_FRACTION = re.compile(r"[+-]?\d{1,3}([,. '\u00a0\u202f])\d{3}(?:\1\d{3})*(?!\1)[,.]\d+")


def read_text(path: Path, limit_mb: int) -> str:
    with path.open("rb") as file:
        data = file.read((limit_mb << 20) + 1)
    if len(data) > limit_mb << 20:
        raise ValueError(f"{path} is over the limit of {limit_mb} MiB")
    # Only names and numbers matter, so a stray byte in a title or another column does no harm.
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def read_number(text: str) -> float:
    """A number with a decimal point or comma, perhaps with thousands marked. ValueError if it is not one."""
    text = text.strip().replace("\u2212", "-")
    if grouped := _GROUPED.fullmatch(text) or _GROUPED_WITH_FRACTION.fullmatch(text):
        text = text.replace(next(filter(None, grouped.groups())), "")
    return float(text.replace(",", "."))

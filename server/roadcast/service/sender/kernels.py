"""The compiled functions that a sender's warm-up calls. `make kernels` writes their list anew."""

import json
from pathlib import Path

from roadcast.cache.ahead import Kernel, compile_ahead

LIST = Path(__file__).with_name("kernels.json")


def listed_kernels() -> list[Kernel]:
    return [Kernel(*fields) for fields in json.loads(LIST.read_text("utf-8"))]


def compile_kernels(*, sidelink: bool) -> None:
    """Only the emulated sidelink needs the radio model."""
    compile_ahead(
        [each for each in listed_kernels() if sidelink or not each.function.startswith("roadcast.radio.")]
    )

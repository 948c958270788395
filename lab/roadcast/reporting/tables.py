"""A table of text, for the terminal, Markdown and the page alike."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: list[list[str]]
    name_columns: int = 1
    """So many columns name a row; the rest are its figures."""
    caption: str = ""
    """What a reader needs in order to read the figures."""

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
        opening = "".join(f"{text}\n\n" for text in (f"### {self.title}", self.caption) if text)
        return opening + "".join(f"| {' | '.join(line)} |\n" for line in cells)

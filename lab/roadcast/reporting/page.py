"""One HTML file that needs nothing else."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from roadcast.reporting.charts import Chart, Style
from roadcast.reporting.findings import Finding, headline
from roadcast.reporting.tables import Table


@dataclass(frozen=True)
class CaptionedPicture:
    caption: str
    png: bytes


@dataclass(frozen=True)
class Section:
    """Its parts appear in this order."""

    title: str
    text: str = ""
    legend: Mapping[str, Style] = field(default_factory=dict)
    charts: Sequence[Chart] = ()
    picture_rows: Sequence[Sequence[CaptionedPicture]] = ()
    table: Table | None = None
    definitions: Mapping[str, str] = field(default_factory=dict)
    folded: bool = False
    """Closed until the reader opens it."""

    @classmethod
    def of(cls, table: Table, *, folded: bool = False) -> "Section":
        return cls(table.title, table.caption, table=table, folded=folded)


def render_page(title: str, basis: str, findings: Sequence[Finding], sections: Sequence[Section]) -> str:
    """`basis` says what was measured. It stands with the findings, above everything else."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template("page.html").render(
        title=title, basis=basis, headline=headline(findings), findings=findings, sections=sections
    )

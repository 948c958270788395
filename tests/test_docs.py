"""The README and the docs say what the product does. The SDK's examples run in tests/client."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from roadcast.cli.main import app
from roadcast.demo.scene import draw_road
from roadcast.media.pictures import write_picture
from tests.perception.tiny_detector import write_tiny_detector

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
API, INDEX = "docs/reference/api.md", ROOT / "docs/README.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if page != API and blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tiny_detector(tmp_path / "detector.onnx")
    monkeypatch.setenv("ROADCAST_DETECTOR", str(tmp_path / "detector.onnx"))
    write_picture(tmp_path / "frame.jpg", draw_road(0))
    names = {}
    for example in blocks(page, "python"):
        if "roadcast.client" in example:
            assert example in blocks(API, "python")
        else:
            exec(example, names)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_options_exist(page):
    text = (ROOT / page).read_text().replace("\\\n", " ")
    shown = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    for line in shown + re.findall(r"`(roadcast [^`\n]+)`", text):
        for words in map(str.split, re.findall(r"(?:^|&& |\s{2})roadcast ([^#|&>;]+)", line)):
            command = get_command(app)
            while hasattr(command, "commands") and words and not words[0].startswith("-"):
                command = command.commands[words.pop(0)]
            options = {name for option in command.params for name in option.opts + option.secondary_opts}
            assert {word.split("=")[0] for word in words if word.startswith("--")} <= options | {"--help"}, (
                line
            )


def test_the_index_leads_to_every_page():
    linked = {INDEX.parent / name for name in re.findall(r"\]\(([^)#]+)", INDEX.read_text())}
    assert linked == set(INDEX.parent.rglob("*.md")) - {INDEX}


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    page = ROOT / page
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"

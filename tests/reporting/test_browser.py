"""Both reports in Chromium, on a phone and on a desktop."""

import pytest
from typer.testing import CliRunner

from roadcast.cli.main import app
from roadcast.media.video import VideoWriter
from tests.evaluation.scenes import scene

pytest.importorskip("playwright")

from tests.live.browser import CHROMIUM, chromium

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="needs Chromium"), pytest.mark.slow]

HOSTILE = "<img src=x>$^$"
LAYOUT = """() => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
  const boxes = selector => [...document.querySelectorAll(selector)].map(one => one.getBoundingClientRect());
  return {
    page_width: document.documentElement.scrollWidth,
    opening_bottom: boxes("#basis")[0].bottom,
    chart_text: boxes("svg text").map(box => [box.left, box.right, box.height]),
    figures_right: boxes("td").map(box => box.right),
  };
}"""


def run(*arguments):
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation")
    with VideoWriter(folder / f"{HOSTILE}.mp4") as writer:
        for _ in range(4):
            writer.write(scene(0)[0])
    options = (
        "--depths",
        "2,8",
        "--measures",
        "psnr,scene",
        "--peer-sizes",
        "half",
        "--no-cache",
        "-o",
        folder,
    )
    run("eval", folder / f"{HOSTILE}.mp4", *options)
    return folder / "report.html"


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulation")
    (folder / f"{HOSTILE}.csv").write_text("time,sinr\n0,9\n1,14\n")
    run("simulate", "--trials", 8, "--trace", folder / f"{HOSTILE}.csv", "--report", folder / "report.html")
    return folder / "report.html"


@pytest.fixture
async def page():
    async with chromium() as browser:
        yield await browser.new_page()


@pytest.mark.parametrize("name", ["evaluation", "simulation"])
async def test_a_report_stands_alone_and_reads_at_any_width(page, name, request):
    path, fetched = request.getfixturevalue(name), []
    page.on("request", lambda one: fetched.append(one.url))
    await page.goto(path.as_uri())
    assert [url for url in fetched if not url.startswith("data:")] == [path.as_uri()]
    assert HOSTILE in await page.inner_text("body")
    for width in (390, 1280):
        await page.set_viewport_size({"width": width, "height": 800})
        layout = await page.evaluate(LAYOUT)
        assert layout["page_width"] == width
        assert layout["opening_bottom"] < 800
        lefts, rights, heights = zip(*layout["chart_text"], strict=True)
        assert min(lefts) >= 0 and max(rights) <= width and min(heights) >= 11
        assert width > 390 or max(layout["figures_right"]) <= width


async def test_an_evaluation_opens_with_its_data_and_each_rival(page, evaluation):
    await page.goto(evaluation.as_uri())
    basis = await page.inner_text("#basis")
    assert f"4 frames of {HOSTILE}.mp4" in basis and "too little to be sure" in basis
    psnr = await page.locator(
        "#findings li", has_text="on PSNR with focus off, against hevc-video."
    ).inner_text()
    assert "depths 2 and 8" in psnr
    assert await page.locator("#findings .wins, #findings .loses").count() == 0


async def test_a_simulation_ranks_every_rival_with_the_same_deadline_and_no_other(page, simulation):
    await page.goto(simulation.as_uri())
    chart = await page.locator("figure", has_text="Collision, within 100 ms").first.text_content()
    for rival in ("HEVC, paper rule", "HEVC, best single setting", "JPEG, best single setting"):
        assert rival in chart
    assert "paper's codec" not in chart and "and deadline" not in chart
    longer = await page.locator("tr", has_text="JPEG, paper rule and deadline").last.inner_text()
    assert "Collision, 550 ms" in longer
    assert await page.locator("#findings li").count() == 6
    assert "Timely AP" in await page.locator("dt").all_inner_texts()

import json
import re
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from roadcast.cli.simulate import app
from roadcast.simulation.estimates import Estimate
from roadcast.simulation.findings import falls
from roadcast.simulation.measures import LABELS


@pytest.fixture
def simulate(model):
    def run(line, *more):
        words = ["--model", model, "--trials", 40, *line.split(), *more]
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    return run


def test_json_has_every_measure_with_its_interval(simulate):
    result = json.loads(simulate("--scenario collision --detect-ms 30 --json"))
    for name in LABELS.keys() - {"timely_agreement", "predicted_ratio"}:
        low, high = result["intervals"][name]
        assert low <= result[name] <= high
    assert result["detected_latency_ms"] == pytest.approx(result["mean_latency_ms"] + 30)
    assert set(result["peers"]) == set(result["timely_ap_over"]) == {"jpeg", "hevc"}
    assert result["timely_ap_over"]["hevc"]["value"] == pytest.approx(
        result["timely_ap"] / result["peers"]["hevc"]["timely_ap"], rel=0.05
    )


def test_options_replace_the_scenario_and_the_profile(simulate):
    result = json.loads(
        simulate(
            "--depth 4 --link direct --sinr-db 5 --flows 10 --receivers 2-3 --size-factor 0.5 "
            "--size-spread 0 --encode-ms 30 --encode-spread-ms 0 --decode-ms 7 --decode-spread-ms 0 "
            "--no-peers --json"
        )
    )
    # 2,000 bytes are three blocks at MCS 8, and the first leaves at once.
    assert (result["policy"], result["mean_bytes"], result["mean_latency_ms"]) == ("fixed", 2000, 30 + 20 + 7)
    assert result["peers"] == {}


def test_nothing_delivered_is_still_an_answer(simulate):
    result = json.loads(simulate("--sinr-db -60 --json"))
    assert (result["deadline_meet_ratio"], result["timely_ap"], result["mean_latency_ms"]) == (0, 0, None)


def test_a_scenarios_name_stays_text(simulate, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "name: '[/b]'\nreceivers: 3\nmean_sinr_db: 9\nflows: 2\ndeadline_ms: 90\n"
    )
    assert "[/b], reliable policy, deadline 90 ms" in simulate("--scenario", tmp_path / "s.yaml")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--trials 0", "trials"),
        ("--trials 1000000 --scenario collision", "trials x frames x receivers"),
        ("--depth 99", "not on offer"),
        ("--policy paper --depth 4", "no other policy"),
        ("--sinr-db nan", "sinr_db"),
        ("--deadline-ms 0", "deadline_ms"),
        ("--link wifi", "emulated or direct"),
        ("--report r.pdf", "html"),
        ("--report r.html --flows 3", "every scenario"),
    ],
)
def test_bad_options_are_named(simulate, line, cause):
    with pytest.raises(ValueError, match=cause):
        simulate(line)


def test_report_stands_alone_and_keeps_names_as_text(simulate, tmp_path):
    trace = tmp_path / "<img src=x>.csv"
    trace.write_text("time,sinr\n0,9\n1,14\n")
    simulate("--trials 24 --report", tmp_path / "report.html", "--trace", trace)
    page, tags = (tmp_path / "report.html").read_text(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(page)
    assert tags.count("svg") == 18
    assert not {"script", "img", "link", "src", "href"} & set(tags)
    assert "&lt;img src=x&gt;.csv" in page
    assert re.search(r"Junction to Collision</td><td class=\"holds\">Holds: 1[56]\.", page)


def test_markdown_report_replaces_only_its_own_part(simulate, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("mine\n")
    with pytest.raises(ValueError, match="to write between"):
        simulate("--report", page)
    page.write_text("before\n<!-- figures -->\nstale\n<!-- end of figures -->\nafter\n")
    simulate("--trials 2 --no-peers --report", page)
    assert re.fullmatch(r"before\n<!-- figures -->\n\n### Scenarios.*-->\nafter\n", page.read_text(), re.S)
    assert "stale" not in page.read_text()


def test_a_trend_must_be_clear_of_the_noise():
    def around(*values):
        return [Estimate(value, value - 1, value + 1) for value in values]

    assert falls(around(9, 9.5, 5))
    assert not falls(around(9, 8.5, 8))
    assert not falls(around(9, 12, 5))

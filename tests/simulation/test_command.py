import json

import pytest
from typer.testing import CliRunner

from roadcast.cli.simulate import app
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
            "--feedback-ms 0 --no-peers --json"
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

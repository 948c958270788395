import json

import pytest

from roadcast.radio import SCENARIOS, Scenario
from roadcast.scenarios.scenario_file import find_scenario
from roadcast.scenarios.traces import read_trace
from roadcast.simulation.peers import SHIPPED_PEERS, read_peers, write_peers
from roadcast.simulation.traces import read_traces


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "time,sinr\n0,5\n1,-2.5\n3,7\n",
        "\ufeffTIME (s);SINR (dB)\r\n0;5\r\n1,0;\u22122,5\r\n3;7 dB\r\n;\r\n",
        "SINR of drive 4\n\nsnr\tspeed\tTimestamp\n5\t1\t0\n\n-2.5\t1\t1\n7\t1\t3\n",
        "# pub_time(ms)  delay(ms) sinr(db)\n 1000 9 5 \n2000   9 -2.5\n4000 9 7",
        '"t","SINR"\r"0","5"\r"1","-2,5"\r"3","7"\r',
        'time,note,sinr\n0 ms,"two\nlines",5\n# a remark\n1000 ms,,-2.5\n3000 ms,,7\n',
        "0 5\n1 -2.5\n3 7\n",
        "time;cc;earfcn;pci;dl_snr\n1000;0;3350;1;5\n2000;0;3350;1;-2.5\n4000;0;3350;1;7\n#eof\n",
        "elapsedTimeNanos,sinr\n5000000000,5\n6000000000,-2.5\n8000000000,7\n",
        "time,sinr\n3,7\n1,-2.5\n0,5\n",
        "time,sinr\n-1,-\n0,9\n0,5\n1,-2.5\n2,N/A\ntime,sinr\n3,7\n4,\n",
        "time,sinr\n1722584196433,5\n1722584197433,-2.5\n1722584199433,7\n",
        'time_ms,sinr\n"1,722,584,196,433",5\n"1,722,584,197,433",-2.5\n"1,722,584,199,433",7\n',
        "Timestamp,SNR\n2020.01.16_23.59.59,5\n2020.01.17_00.00.00,-2.5\n2020.01.17_00.00.02,7\n",
        "time,sinr\n2020-01-16T12:10:03Z,5\n2020-01-16T13:10:04+01:00,-2.5\n2020-01-16T12:10:06Z,7\n",
        "time,sinr\n01/02/2024 23:59:59,5\n02/02/2024 00:00:00,-2.5\n02/02/2024 00:00:02,7\n",
        "time,sinr\n2/1/2024 11:59:59 PM,5\n2/2/2024 12:00:00 AM,-2.5\n2/2/2024 12:00:02 AM,7\n",
        "Date;Time;SINR\n16.01.2020;12:10:03;5\n16.01.2020;12:10:04;-2,5\n16.01.2020;12:10:06;7\n",
        "time,sinr\n23:59:59,5\n00:00:00,-2.5\n00:00:02,7\n",
        "time,sinr\n43846.5,5\n43846.500011574,-2.5\n43846.500034722,7\n",
    ],
)
def test_one_trace_however_it_is_saved(saved, text):
    trace = read_trace(saved(text))
    assert trace.times_s == pytest.approx([0, 1, 3], abs=1e-3)
    assert trace.sinr_db.tolist() == [5, -2.5, 7]


def test_a_value_holds_until_the_next_and_the_trace_loops(saved):
    trace = read_trace(saved("sinr\n5\n-\n7\n8\n9\n"))
    assert [trace.at(time_s) for time_s in (0, 1.9, 2, 4.9, 5, -0.1)] == [5, 5, 7, 9, 5, 9]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no column is named SINR"),
        ("time,rsrp\n0,-90\n", "no column is named SINR"),
        ("time,sinr\n0,-\n", "no SINR value"),
        ("time,sinr\n0,5\n1,good\n", "line 3: the SINR 'good'"),
        ("time,sinr\n0,inf\n", "line 2"),
        ("time,sinr\n0,170\n", "line 2: the SINR must be"),
        ("time,sinr\n0,5\n1000,6\n2000,7\n", "1,000 apart, which could be seconds, milliseconds"),
        ("0 5\n100 6\n200 7\n", "--trace-time-unit"),
        ("t,sinr\n" + "".join(f"{20 * row},5\n" for row in range(50)), "--trace-time-unit"),
        ("timestamp,sinr\n5000000000000,5\n5000100000000,6\n", "--trace-time-unit"),
        ("time,sinr\n0,5\nlater,6\n", "line 3: the time 'later'"),
        ("time,sinr\n0,5,5\n", "line 2 has 3 columns"),
        ("time,snr,sinr\n0,5,6\n", "--trace-column"),
        ("time,sinr\n#VALUE!,5\n1,6\n", "line 2: cannot read the time"),
        ('time,sinr,note\n0,5,"oops\n1,6,\n', "quotes"),
        ("place,sinr\nCork,5\n", "named time"),
        ("time,sinr\n1.72E+12,5\n1.72E+12,6\n1.72E+12,7\n", "rounded"),
        ("time_ms;sinr\n1,500;5\n2,500;6\n", "thousands"),
        ("time,sinr\n0,5\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_trace_is_refused_with_the_cause(saved, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_trace(saved(text))


@pytest.mark.parametrize(
    "marker",
    ["2147483647", "-2147483648", "2.15E+09", "214748364.7", "-32768", "-3276.8", "255", "99", "-999"],
)
def test_a_modems_marker_for_no_reading_is_a_gap(saved, marker):
    trace = read_trace(saved(f"time,sinr\n0,12\n1,{marker}\n2,10\n"))
    assert (trace.times_s.tolist(), trace.sinr_db.tolist()) == ([0, 2], [12, 10])


def test_a_time_unit_can_be_given_and_steps_typed_by_hand_are_seconds(saved):
    assert read_trace(saved("time,sinr\n0,5\n500,6\n"), time_unit="ms").times_s.tolist() == [0, 0.5]
    assert read_trace(saved("time_s,sinr\n0,5\n500,6\n")).times_s.tolist() == [0, 500]
    assert read_trace(saved("time,sinr\n0,20\n30,5\n60,20\n")).times_s.tolist() == [0, 30, 60]
    assert read_trace(saved("time,sinr\n1722584196,5\n1722584316,6\n")).times_s.tolist() == [0, 120]


def test_a_column_can_be_named(saved):
    assert read_trace(saved("time,snr,Rx Quality\n0,5,6\n"), "rx quality").sinr_db.tolist() == [6]


def test_recorded_traces_as_they_are(shared):
    traces = read_traces([path for path in (shared / "data/traces").iterdir() if "uplink" not in path.name])
    assert {name: (len(trace.times_s), trace.at(0)) for name, trace in traces.items()} == {
        "cicv5g-arterial.txt": (950, 23),
        "ucc5g-drive.csv": (340, -9),
        "ucc5g-gaps.csv": (pytest.approx(640, abs=30), 6),
    }
    assert traces["cicv5g-arterial.txt"].times_s[-1] == 54.782
    assert traces["ucc5g-drive.csv"].duration_s == 387


@pytest.mark.parametrize(
    "text",
    [
        "receivers: 10-20\nmean_sinr_db: 7.5\nflows: 6\ndeadline_ms: 80\n",
        "\ufeff# mine\r\nReceivers: [10, 20]\r\n\r\nMean SINR dB: 7,5 dB\r\n"
        "flows:\t'6'\r\nDeadline-ms: 080 ms\r\n",
        '{"name": "tunnel", "receivers": [10, 20], "mean_sinr_db": 7.5, "flows": 6.0, "deadline_ms": 8e1}',
    ],
)
def test_one_scenario_however_it_is_saved(saved, text):
    assert find_scenario(str(saved(text, "tunnel.yaml"))) == Scenario("tunnel", (10, 20), 7.5, (6, 6), 80)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "key: value"),
        ("flows: 3", "lacks receivers, mean_sinr_db, deadline_ms"),
        ("flow: 3", "unknown key 'flow'"),
        ("flows: 3\nFlows: 4", "given twice"),
        ("flows: 2.5", "flows on line 1"),
        ("deadline_ms: 1,000", "thousands or decimals"),
        ("flows: [3\n", "line 2"),
        ("receivers: 9-3\nmean_sinr_db: 7\nflows: 6\ndeadline_ms: 80", "range of receivers"),
        ("receivers: 3\nmean_sinr_db: nan\nflows: 6\ndeadline_ms: 80", "mean_sinr_db"),
    ],
)
def test_a_bad_scenario_is_refused_with_the_cause(saved, text, cause):
    with pytest.raises(ValueError, match=cause):
        find_scenario(str(saved(text)))


@pytest.mark.parametrize(
    "options", [{}, {"ensure_ascii": False}, {"indent": "\t"}, {"separators": (",", ":")}]
)
def test_a_scenario_as_json_dump_writes_it(saved, options):
    name = 'K\u00f6ln "A/1" \U0001f697'
    scenario = {"name": name, "receivers": 2, "mean_sinr_db": 10, "flows": 2, "deadline_ms": 100}
    assert find_scenario(str(saved(json.dumps(scenario, **options)))).name == name


def test_scenarios_by_name():
    assert find_scenario("Collision") is SCENARIOS["collision"]
    with pytest.raises(ValueError, match="cruise, junction, collision"):
        find_scenario("motorway")


def test_peers_come_from_an_evaluation(saved, tmp_path):
    rows = json.loads(SHIPPED_PEERS.read_text())["rows"]
    evaluation = {"frames": 3, "rows": [{"codec": "avif"}, *(row | {"ssim": None} for row in rows)]}
    write_peers(saved(json.dumps(evaluation)), tmp_path / "peers.json")
    assert (tmp_path / "peers.json").read_text() == SHIPPED_PEERS.read_text()
    measured = {key: value for key, value in rows[0].items() if key != "size_spread"}
    measured |= {"size_bytes": 100, "frame_bytes": [80, 120]}
    assert read_peers(saved(json.dumps({"rows": [measured]})))[0].size_spread == 0.2
    with pytest.raises(ValueError, match="labels and a detector"):
        read_peers(saved(json.dumps({"rows": [rows[0] | {"vehicle_ap50": None}]})))

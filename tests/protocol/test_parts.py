"""The small parts of the state machines."""

import pytest

from roadcast.bench.simulated.nodes import PROFILE
from roadcast.clock import RemoteClock
from roadcast.protocol.costs import CodingCosts, SizeForecast
from roadcast.protocol.histories import Histories
from roadcast.protocol.receiver.stream_feedback import StreamFeedback
from roadcast.protocol.sender.subscribers import ReadWindow, Subscriber
from roadcast.v1 import link_pb2


def test_the_senders_clock_comes_from_the_quickest_round_trip_and_follows_drift():
    clock = RemoteClock()
    for out_ms, back_ms in ((300, 1), (1, 1), (1, 80)):
        clock.sample(0, out_ms + 3_600_000, out_ms + back_ms)
    assert (clock.offset_ms, clock.error_ms) == (3_600_000, 1)
    clock.sample(20_000, 20_002 + 3_600_001, 20_004)
    assert clock.offset_ms == 3_600_001


def test_an_unchanged_report_waits_for_the_heartbeat():
    feedback, strong, weak = (
        StreamFeedback(link_pb2.Hello()),
        link_pb2.Report(sinr_db=20),
        link_pb2.Report(sinr_db=7),
    )
    assert feedback.take(strong, 0).HasField("hello")
    for _ in range(3):
        feedback.ponged()
        assert feedback.take(strong, 0).HasField("ping_ms")
    feedback.ponged()
    assert feedback.take(strong, 100) is None
    assert feedback.take(weak, 200).report == weak
    feedback.frames_read += 1
    assert feedback.take(weak, 300) == link_pb2.Uplink(frames_read=1)
    assert feedback.take(weak, 400).ping_ms == 400
    assert feedback.take(strong, 5000, quiet=True) is None


def test_a_subscriber_that_lags_gets_one_frame_at_a_time_until_it_is_quick_again():
    window = ReadWindow()
    assert [window.admit(ms) for ms in (0, 100, 700)] == [True, True, False]
    window.has_read(2, 1000)
    assert [window.admit(ms) for ms in (1000, 1010)] == [True, False]
    window.has_read(3, 1020)
    assert [window.admit(ms) for ms in (1030, 1040)] == [True, True]


def test_a_report_on_the_stream_ages_out():
    subscriber = Subscriber("car", 1, frozenset(), 0)
    subscriber.report(link_pb2.Report(sinr_db=-3), 500)
    assert [subscriber.sinr_db(ms) for ms in (3500, 3501)] == [-3, None]


def test_a_frames_time_follows_the_pixels_that_are_coded():
    costs, sizes = CodingCosts(PROFILE), ((720, 1280), (360, 640), (480, 640), (1440, 2560))
    shares = [costs.menu(*size).encode_ms[0] / costs.profiled.encode_ms[0] for size in sizes]
    assert shares == pytest.approx([1, 1, 4 / 3, 4], rel=0.05)


def test_the_size_forecast_learns_nothing_from_where_max_bytes_stopped_a_stream():
    usual, forecast = CodingCosts(PROFILE).profiled, SizeForecast()
    forecast.learn(usual, False, 1, [300], 300)
    assert forecast.applied(usual, False).size_bytes[0] == 1000
    forecast.learn(usual, False, 2, [4000, 4100], 4100)
    assert [forecast.applied(usual, predicted).size_bytes[0] for predicted in (False, True)] == [2000, 1000]


def test_histories_go_to_the_streams_that_came_first_until_they_fall_idle():
    histories = Histories(object, idle_ms=5000)
    first = [histories.of(str(stream), 720, 1280, 0) for stream in range(5)]
    assert [each is not None for each in first] == [True] * 4 + [False]
    assert histories.of("0", 720, 1280, 4000) is first[0]
    assert histories.of("4", 720, 1280, 6000) is not None
    assert histories.of("0", 700, 1280, 6000) not in (None, first[0])
    assert Histories(object).of("4k", 2160, 3840, 0) is None


def test_a_receiver_makes_room_by_dropping_the_history_that_has_rested_longest():
    histories = Histories(object)
    for now_ms, stream in enumerate("abcdae"):
        assert histories.of(stream, 720, 1280, now_ms)
    assert histories.of("4k", 2160, 3840, 9) is None
    assert [stream for stream in "abcde" if histories.get(stream)] == list("acde")

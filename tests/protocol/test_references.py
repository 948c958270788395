"""The choice of reference, alone and then with the real codec over a link that misbehaves."""

from collections import defaultdict

import cv2
import numpy as np
import pytest

from roadcast.codec import Codec, MissingReferenceError, read_stream
from roadcast.codec.sizes import FRAMES_HELD
from roadcast.protocol.references import MOST_PREDICTED, Reference, References


def play(frames, depth_for, covered="ab", uncovered="", lag=0):
    """At 10 frames a second. `depth_for(receiver, frame)` arrives. Gives the choices, and who saw what."""
    references, chosen, shown = References(FRAMES_HELD), [], defaultdict(dict)
    for frame in range(frames):
        audience = covered(frame) if callable(covered) else covered
        reference, welcome = references.choose(audience, uncovered, frame * 100)
        reference = None if welcome else reference
        references.sent(frame, reference, audience, frame * 100)
        chosen.append(reference)
        for name in audience + uncovered:
            if not reference or shown[name].get(reference.frame, 0) >= reference.depth:
                shown[name][frame] = depth_for(name, frame)
            if depth := shown[name].get(frame - lag):
                references.acknowledge(name, frame - lag, depth)
    return chosen, {name: [frame for frame in held if held[frame]] for name, held in shown.items()}


def stills(chosen):
    return [frame for frame, reference in enumerate(chosen) if not reference]


def test_it_takes_the_least_depth_of_the_covered_and_a_loss_costs_one_frame():
    chosen, shown = play(6, lambda name, frame: {"a": 9, "b": 4 * (frame != 3), "c": 1}[name], "ab", "c")
    assert chosen == [None, (0, 4), (1, 4), (2, 4), (2, 4), (4, 4)]
    assert shown["b"] == [0, 1, 2, 4, 5]


def test_late_acknowledgements_give_older_references():
    chosen, _ = play(6, lambda *_: 2, lag=2)
    assert chosen == [None, None, None, (0, 2), (1, 2), (2, 2)]


@pytest.mark.parametrize(("covered", "uncovered"), [("abs", ""), ("ab", "s"), ("s", "ab")])
def test_a_silent_receiver_earns_only_a_refresh_now_and_then(covered, uncovered):
    chosen, _ = play(30, lambda name, _: 3 * (name != "s"), covered, uncovered)
    assert stills(chosen) == [0, 7, 14, 21, 28]


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("joins", [2, 5, 12])
def test_a_newcomer_soon_has_a_picture_and_keeps_up(joins, lag):
    chosen, shown = play(30, lambda *_: 3, lambda frame: "ab" + "n" * (frame >= joins), lag=lag)
    assert shown["n"][0] <= joins + 2
    assert len(shown["n"]) >= 30 - shown["n"][0] - lag
    assert len(stills(chosen)) == 2 + lag


@pytest.mark.parametrize("lost", [1, 8, 20])
def test_an_uncovered_receiver_that_lost_the_reference_is_back_within_a_second(lost):
    _, shown = play(40, lambda name, frame: 3 * ((name, frame) != ("u", lost)), "ab", "u")
    assert 1 < np.diff(shown["u"]).max() <= 8


@pytest.mark.parametrize("lag", [0, 2])
def test_no_frame_stems_from_a_still_too_far_back(lag):
    chosen, _ = play(3 * MOST_PREDICTED + 30, lambda *_: 2, lag=lag)
    roots = []
    for frame, reference in enumerate(chosen):
        roots.append(roots[reference.frame] if reference else frame)
    assert MOST_PREDICTED - 10 < max(frame - root for frame, root in enumerate(roots)) <= MOST_PREDICTED
    assert len(stills(chosen)) == 4 + lag


def test_a_receiver_that_lacks_what_it_acknowledged_loses_its_say():
    references = References(FRAMES_HELD)
    references.sent(0, None, "ab", 0)
    for name, depth in (("a", 5), ("b", 2)):
        references.acknowledge(name, 0, depth)
    references.sent(1, Reference(0, 5), "a", 100)
    references.lacked_reference("b", 1)
    assert references.choose("ab", "", 150).reference == (0, 2)
    references.sent(2, Reference(0, 2), "ab", 200)
    references.lacked_reference("b", 2)
    assert references.choose("ab", "", 250).reference == (0, 5)


def test_a_newcomer_gets_a_welcome_and_a_recording_a_still():
    references = References(FRAMES_HELD)
    references.sent(0, None, "a", 0)
    references.acknowledge("a", 0, 3)
    assert references.choose("an", "", 300) == ((0, 3), True)
    references.still_wanted = True
    assert references.choose("an", "", 300) == (None, False)


def cut(data, depth):
    return data[: read_stream(data, depth).layer_ends[-1]]


@pytest.mark.parametrize("seed", range(2))
def test_every_picture_shown_is_one_that_the_sender_could_compute(seed):
    """Frames and acknowledgements are dropped, delayed and cut short, while receivers join and restart."""
    rng, codec = np.random.default_rng(seed), Codec.load()
    scene = cv2.resize(rng.integers(0, 256, (6, 16, 3), np.uint8), (256, 96), interpolation=cv2.INTER_CUBIC)
    encoder, mirror, references = codec.video_encoder(), codec.video_decoder(), References(FRAMES_HELD)
    decoders = {0: codec.video_decoder(), 1: codec.video_decoder()}
    streams, truths, chosen, acknowledged = [], [], [], {}
    deliveries, answers = defaultdict(list), defaultdict(list)
    shown = refused = 0
    for frame in range(50):
        if rng.random() < 0.12:
            decoders[max(decoders) + 1] = codec.video_decoder()
            if len(decoders) > 4:
                del decoders[min(decoders)]
        names = rng.permutation(list(decoders)).tolist()
        reference, welcome = references.choose(names[1:], names[:1], frame * 100)
        reference = None if welcome else reference
        view = scene[:, frame : frame + 160].copy()
        earlier = reference and cut(streams[reference.frame], reference.depth)
        data = encoder.encode_from(earlier, view if frame < 30 else 255 - view[::-1], 3, focus=False)
        chosen.append(reference if read_stream(data).header.predicted else None)
        references.sent(frame, chosen[-1], names[1:], frame * 100)
        streams.append(data)
        truths.append({depth: mirror.decode(data, depth) for depth in (1, 2, 3)})

        for name in names:
            if rng.random() > 0.15:
                deliveries[frame + rng.choice([0, 0, 0, 0, 1, 3])].append((name, frame, rng.integers(1, 4)))
        for name, sent, depth in deliveries.pop(frame, []):
            if name not in decoders:
                continue
            try:
                picture = decoders[name].decode(cut(streams[sent], depth))
            except MissingReferenceError:
                assert acknowledged.get((name, chosen[sent].frame), 0) < chosen[sent].depth
                refused += 1
                continue
            np.testing.assert_array_equal(picture, truths[sent][depth])
            shown += chosen[sent] is not None
            if rng.random() > 0.1:
                answers[frame + rng.choice([0, 0, 0, 1])].append((name, sent, int(depth)))
        for name, sent, depth in answers.pop(frame, []):
            references.acknowledge(name, sent, depth)
            acknowledged[name, sent] = depth
    assert shown > 15 and refused > 0
    assert any(reference and frame - reference.frame > 1 for frame, reference in enumerate(chosen))


def test_a_much_deeper_frame_is_preferred_while_it_is_young():
    chosen, _ = play(5, lambda _, frame: 2 if frame else 4)
    assert chosen[1:] == [(0, 4), (0, 4), (2, 2), (3, 2)]

"""The graphs that CUDA is given, run here on the CPU."""

import cv2
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from roadcast.codec import Codec
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.demo.scene import draw_road
from roadcast.inference import sessions
from roadcast.inference.graphs import opset_of
from roadcast.perception import Detector
from roadcast.perception.yolo import network
from tests.perception.small_yolo import SIZE, small_yolo


def converted(body, opset=20, **constants):
    header = f'<ir_version: 9, opset_import: ["": {opset}]> g (float[2, 3] x) => (float[?, ?] y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    return sessions.cuda_graph(model.SerializeToString())


def test_no_shipped_graph_keeps_a_node_that_cuda_lacks():
    paths = list(SHIPPED_MODEL.rglob("*.onnx"))
    assert paths
    for path in paths:
        model = onnx.load_from_string(sessions.cuda_graph(path))
        assert opset_of(model) <= 18, path
        assert not [node.op_type for node in model.graph.node if "Linear" in node.op_type], path


def test_a_receiver_in_float_follows_a_sender_in_8_bits(monkeypatch):
    frames = [draw_road(step / 25)[:352, 400:880] for step in range(4)]
    codec = Codec.load()
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    streams = [encoder.encode(rgb) for rgb in frames]
    expected = [decoder.decode(stream) for stream in streams]
    on_cpu = sessions.Session
    monkeypatch.setattr(sessions, "Session", lambda path, *rest: on_cpu(sessions.cuda_graph(path), *rest))
    decoder = Codec.load().video_decoder()
    assert all(
        42 < cv2.PSNR(decoder.decode(data), rgb) < 100 for data, rgb in zip(streams, expected, strict=True)
    )


def test_a_quantizer_still_clips_and_weights_keep_their_scale_for_each_channel():
    graph = converted(
        "q = QuantizeLinear(x, s, z) r = DequantizeLinear(q, s, z)"
        "w = DequantizeLinear<axis = 0>(codes, scales, zeros) y = Mul(r, w)",
        s=np.array(0.1, np.float32),
        z=np.array(0, np.uint8),
        codes=np.int8([[1, 2, 3], [1, 2, 3]]),
        scales=np.float32([1, 10]),
        zeros=np.int8([0, 1]),
    )
    (y,) = sessions.open_session(graph).run(None, {"x": np.float32([[-1, 0.26, 99], [1, 1, 1]])})
    np.testing.assert_allclose(y, [[0, 0.52, 76.5], [0, 10, 20]], rtol=1e-6)


def test_bytes_that_a_graph_reads_as_codes_keep_their_values():
    graph = converted(
        "b = Cast<to = 2>(x) y = DequantizeLinear(b, s, z)",
        s=np.array(0.5, np.float32),
        z=np.array(128, np.uint8),
    )
    assert b"DequantizeLinear" not in graph
    (y,) = sessions.open_session(graph).run(None, {"x": np.float32([[0, 127, 128], [129, 200, 255]])})
    assert y.tolist() == [[-64, -0.5, 0], [0.5, 36, 63.5]]


@pytest.mark.parametrize(
    ("body", "opset"),
    [('y = Pad<mode = "edge">(x, pads)', 18), ('y = Pad<mode = "wrap">(x, pads)', 20), ("y = Gelu(x)", 20)],
)
def test_the_operator_set_is_lowered_only_where_it_means_the_same(body, opset):
    assert opset_of(onnx.load_from_string(converted(body, pads=np.int64([1] * 4)))) == opset


def test_cuda_is_given_the_detector_as_it_was_written(tmp_path, monkeypatch):
    given = []

    def open_on_cpu(graph, **_):
        given.append(onnx.load_from_string(graph))
        return sessions.BoundSession("cpu", graph)

    monkeypatch.setattr(network, "open_session", open_on_cpu)
    onnx.save(model := small_yolo(), tmp_path / "a.onnx")
    assert len(
        Detector.load(tmp_path / "a.onnx", provider="cuda").detect(np.zeros((*SIZE, 3), np.uint8), 0.01)
    )
    assert list(given[0].graph.node) == list(model.graph.node)

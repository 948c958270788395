import cv2
import numpy as np

from roadcast.codec import read_stream
from roadcast.codec.sizes import FRAMES_HELD


def test_disposable_frames_decode_alike_and_leave_the_history_alone(codec):
    blobs = np.random.default_rng(0).integers(0, 256, (6, 16, 3), np.uint8)
    scene = cv2.resize(blobs, (256, 96), interpolation=cv2.INTER_CUBIC)
    first, second = scene[:, :160].copy(), scene[:, 1:161].copy()
    encoder, decoder, mirror = codec.video_encoder(), codec.video_decoder(), codec.video_decoder()
    key = encoder.encode_from(None, first, 2)
    decoder.decode(key), mirror.decode(key)
    for shift in range(FRAMES_HELD + 1):
        decoder.decode(encoder.encode_from(None, np.roll(second, shift, 0), 1, disposable=True))

    disposable, kept = (encoder.encode_from(key, second, 2, disposable=each) for each in (True, False))
    header = read_stream(disposable).header
    assert header.predicted and header.disposable
    np.testing.assert_array_equal(decoder.decode(disposable, 1), mirror.decode(kept, 1))
    assert not read_stream(encoder.encode_from(disposable, second, 2)).header.predicted

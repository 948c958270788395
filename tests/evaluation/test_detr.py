import numpy as np
import pytest
import torch
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

from roadcast.evaluation.detr import Detr
from roadcast.perception.downloads import DownloadError


def test_boxes_are_corners_in_the_pictures_own_pixels(tmp_path):
    backbone = ResNetConfig(embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4, out_features=["stage4"])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "num_queries": 1}
    network = DetrForObjectDetection(
        DetrConfig(backbone_config=backbone, id2label={0: "cat", 1: "car"}, **sizes)
    )
    box, classes = network.bbox_predictor.layers[-1], network.class_labels_classifier
    with torch.no_grad():
        box.weight[:], box.bias[:] = 0, torch.tensor([0.5, 0.25, 0.2, 0.1]).logit()
        classes.weight[:], classes.bias[:] = 0, torch.tensor([0.1, 0.3, 0.6]).log()
    network.save_pretrained(tmp_path)
    detector = Detr(model=str(tmp_path))
    found = detector.detect(np.zeros((100, 800, 3), np.uint8), 0.01)
    assert (detector.class_names[found.class_ids[0]], found.scores[0]) == ("car", pytest.approx(0.3))
    np.testing.assert_allclose(found.boxes, [[320, 20, 480, 30]], rtol=1e-4)


def test_a_wrong_name_is_refused_before_the_work(tmp_path):
    with pytest.raises(DownloadError, match="ROADCAST_OFFLINE"):
        Detr(model="absent/model")
    with pytest.raises(ValueError, match="not a DETR model"):
        Detr(model=str(tmp_path))

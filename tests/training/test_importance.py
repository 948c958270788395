"""The network that finds road users, with random weights: ImageNet's cannot be had offline."""

import numpy as np
import pytest
import timm
import torch

from roadcast.codec.focus.importance import find_road_users
from roadcast.inference.sessions import open_session
from roadcast.media.dataset import read_dataset
from roadcast.media.pictures import read_picture
from roadcast.training import importance, importance_network
from roadcast.training.designs import DESIGNS
from roadcast.training.loop import run_stage
from roadcast.training.machine import CPU
from roadcast.training.run import IMPORTANCE, WHOLE_RUN, RunFolder
from tests.evaluation.scenes import write_scenes


def test_the_stem_on_four_pixels_is_the_backbones_own():
    torch.manual_seed(0)
    backbone = timm.create_model(importance_network.BACKBONE).eval()
    backbone.bn1.running_mean.normal_()
    pictures = torch.randint(256, (2, 32, 64, 3), dtype=torch.uint8)
    expected = backbone.bn1(backbone.conv_stem((pictures / 57.6 - 2).permute(0, 3, 1, 2)))
    stem = importance_network._Stem(backbone.conv_stem, backbone.bn1)
    torch.testing.assert_close(stem(pictures), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("design", DESIGNS)
def test_the_exported_network_gives_the_trained_ones_map(tmp_path, design):
    dataset, run = read_dataset(write_scenes(tmp_path / "data", 4, ".jpg"), "train"), RunFolder(tmp_path)
    torch.manual_seed(0)
    run.record([], {WHOLE_RUN: {"design": design}})
    stage = importance.ImportanceStage(DESIGNS[design].importance, [dataset], CPU, pretrained=False)
    stage.prepare()
    run_stage(stage, 3, run.checkpoint(IMPORTANCE), CPU, seed=0)
    rgb = read_picture(dataset[0].path)[:64, :96].copy()
    with torch.no_grad():
        expected = stage.network.eval()(torch.from_numpy(rgb)[None])[0][0].numpy()
    exported, _ = find_road_users(open_session(run.importance_network([dataset])), rgb, (4, 6))
    assert exported.shape == (4, 6)
    assert (exported - expected).std() < expected.std() / 2
    np.testing.assert_allclose(exported, expected, rtol=0.06)

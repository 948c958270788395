import numpy as np
import pytest
import timm
import torch
from torchmetrics.image.fid import _compute_fid

from roadcast.evaluation import perceptual
from roadcast.evaluation.material import SourceFrame
from roadcast.evaluation.measures import frechet_distance
from tests.evaluation.scenes import scene


@pytest.fixture
def untrained(monkeypatch):
    """The real networks with random weights, which need no download."""

    def backbone(name, _):
        torch.manual_seed(0)
        return timm.create_model(name, num_classes=0).eval()

    monkeypatch.setattr(perceptual, "_weights", lambda name: "")
    monkeypatch.setattr(perceptual, "_backbone", backbone)
    return backbone


def test_lpips_is_torchmetrics_though_the_original_is_seen_once(untrained):
    network = perceptual.lpips_network(untrained(perceptual.LPIPS_BACKBONE, ""))
    measure = perceptual.lpips_measure(1)
    first, second, third = (scene(index)[0][:48, :64] for index in range(3))
    for original, decoded in ((first, second), (first, third), (second, third)):
        pair = [torch.tensor(rgb).permute(2, 0, 1)[None] / 255 for rgb in (original, decoded)]
        expected = float(network(*pair, normalize=True))
        assert measure.compute(SourceFrame("a", original), decoded) == pytest.approx(expected, rel=1e-3)


def test_fid_takes_inceptions_pooled_features(untrained):
    rgb = scene(0)[0]
    features = perceptual.fid_measure().compute(SourceFrame("a", rgb), rgb)
    assert features.shape == (2048,)
    assert np.isfinite(features).all()


@pytest.mark.parametrize("count", [5, 60])
def test_frechet_distance_is_torchmetrics(count):
    sets = np.random.default_rng(0).normal(size=(2, count, 12)) * [[[1]], [[2]]]
    moments = [torch.tensor(moment) for rows in sets for moment in (rows.mean(0), np.cov(rows.T))]
    assert frechet_distance(*sets) == pytest.approx(float(_compute_fid(*moments)), rel=1e-5)

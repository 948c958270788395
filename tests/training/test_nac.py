import json
from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

from roadcast.cli.main import app
from roadcast.evaluation.nac.fitting import fit_neighbours, fit_ngram
from roadcast.evaluation.nac.study import read_maps, sweep


def striped(shape, alphabet):
    """Most indices repeat the one above, which no n-gram along a row sees."""
    rng = np.random.default_rng(0)
    maps = rng.integers(alphabet, size=shape, dtype=np.int32)
    for row in range(1, shape[1]):
        maps[:, row] = np.where(rng.random(maps[:, row].shape) < 0.9, maps[:, row - 1], maps[:, row])
    return maps


def ideal_bits(fitted, indices, alphabet, order, smoothing):
    def grams(one):
        padded = [None] * (order - 1) + one.ravel().tolist()
        return [tuple(padded[start : start + order]) for start in range(one.size)]

    seen = Counter(gram for one in fitted for gram in grams(one))
    contexts = Counter(gram[:-1] for gram in seen.elements())
    shares = [(seen[g] + smoothing) / (contexts[g[:-1]] + alphabet * smoothing) for g in grams(indices)]
    return -np.log2(shares).sum()


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize(("alphabet", "smoothing"), [(7, 0.1), (70, 0.001), (70, 5.0), (5000, 0.1)])
def test_a_stream_is_as_long_as_the_textbook_n_gram_says(order, alphabet, smoothing):
    maps = np.random.default_rng(0).geometric(0.2, (21, 9, 11, 2)).cumsum(2).astype(np.int32) % alphabet
    model = fit_ngram(maps[1:], alphabet, order, smoothing)
    for indices in (maps[0], np.full_like(maps[0], alphabet - 1)):
        data = model.encode(indices)
        assert np.array_equal(model.decode(data, indices.shape), indices)
        assert len(data) == pytest.approx(
            ideal_bits(maps[1:], indices, alphabet, order, smoothing) / 8, abs=1.1
        )


def test_the_mix_finds_the_neighbour_that_matters():
    maps = striped((60, 12, 10, 1), 40)
    assert 2 * len(fit_neighbours(maps[1:], 40).encode(maps[0])) < len(
        fit_ngram(maps[1:], 40, 2, 0.1).encode(maps[0])
    )


@pytest.mark.parametrize("shape", [(205,), (2, 1), (5, 30), (2, 4, 5), (12, 3, 4, 2)])
def test_the_command_takes_any_shape(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.asfortranarray(np.random.default_rng(0).integers(50, size=shape), ">u2"))
    result = CliRunner().invoke(app, ["nac", str(tmp_path / "a.npy"), "--smoothing", "1", "--json"])
    rows = json.loads(result.stdout)["rows"]
    assert [row["model"] for row in rows] == ["1-gram", "2-gram", "3-gram", "neighbours"]
    assert all(row["bits_per_index"] > 4 for row in rows), "noise does not compress unless it was fitted on"


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((4, 4)), "integers"),
        (np.full((4, 4), -1), "from 0 to"),
        (np.zeros((1, 4), int), "at least 2 maps"),
        (np.zeros(3, int), "at least 2 maps"),
        (np.array([{}]), "not a .npy array"),
    ],
)
def test_a_bad_array_is_refused_with_the_cause(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=cause):
        read_maps(tmp_path / "a.npy")


def test_the_papers_indices_take_at_most_10_35_bits_and_a_3_gram_is_small(shared):
    study = sweep(read_maps(shared / "data/indices/rqvae-23x40x1.npy"), [3], [0.1])
    trigram, mix = study.rows
    assert (study.fitted_maps, study.coded_maps) == (900, 100)
    assert mix.bits_per_index <= 10.35
    assert trigram.fitting_mb < 1000

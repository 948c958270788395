"""The default preset, from pictures to a model folder and on to adapting that model."""

import json
import re
import shutil
from functools import partial

import cv2
import numpy as np
import pytest
import torch

from roadcast.codec import MAX_DEPTH, Codec, read_stream
from roadcast.codec.model import Model
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.media.dataset import read_dataset
from roadcast.media.pictures import write_picture
from roadcast.training import trainable
from roadcast.training.comparison import EVEN_STILLS, Comparison
from roadcast.training.designs import NEWEST_DESIGN
from roadcast.training.draft import COMPARISON_FILE, Draft, retire
from roadcast.training.loop import read_checkpoint
from roadcast.training.machine import CPU
from roadcast.training.origins import BDD100K, read_origins, restrictions
from roadcast.training.run import RunFolder, new_variant
from tests.training.drawn import EVEN_ONLY, SMALL_PAPER, command, drive, scene


@pytest.fixture(scope="module")
def run(pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    command("train", pictures, "-o", folder, *EVEN_ONLY, 16)
    return folder


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    command("export", run, "-o", folder, "--profile-frames", 1)
    return folder


def test_an_exported_model_codes_layers_and_predicts(model):
    codec, rgb = Codec.load(model), scene(99)
    data = codec.encode(rgb, 8, focus=False)
    assert data.startswith(codec.encode(rgb, 2, focus=False))
    assert 17 < cv2.PSNR(rgb, codec.decode(data, 2)) < cv2.PSNR(rgb, codec.decode(data)) - 1
    assert [row.depth for row in codec.profile] == list(range(1, MAX_DEPTH + 1))
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    rgb = cv2.blur(rgb, (9, 9))  # so little training leaves too much of a sharp one to be worth predicting
    first, second = encoder.encode(rgb, 16), encoder.encode(rgb, 1)
    assert read_stream(second).header.predicted
    assert cv2.PSNR(decoder.decode(first), decoder.decode(second)) > 30


def test_the_exported_transform_is_the_trained_one(run, model):
    trained, _ = RunFolder(run).variant("even", CPU)
    trained.ignore_focus()
    exported, rgb = Model(model).variants["even"].transform, scene(99)
    hints = np.full((2, 12, 20), 0.5, np.float32)
    with torch.no_grad():
        tokens = trained.encode(torch.from_numpy(rgb)[None])
        decoded = trained.decode(tokens, torch.from_numpy(hints)[None])[0].clamp(0, 255).round().byte()
    assert np.sqrt(np.square(exported.latents(rgb) - tokens[0].numpy()).mean()) < 1
    assert cv2.PSNR(exported.pixels(tokens[0].numpy(), hints), decoded.numpy()) > 45


def test_a_model_records_that_it_borrowed_the_shipped_importance_network(model, pictures):
    origins = read_origins(model, ["importance", "even", "detail"])
    assert BDD100K in origins.pop("importance")
    assert {origin.source for sources in origins.values() for origin in sources} == {pictures.name}
    said = list(restrictions(read_origins(model, ["importance", "even"])))
    assert any("importance derived from BDD100K" in line for line in said)
    assert not any("even" in line for line in said)


def test_a_run_of_the_first_design_resumes_and_keeps_that_design(pictures, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("roadcast.training.train.NEWEST_DESIGN", 1)
        command("train", pictures, "-o", tmp_path, *EVEN_ONLY, 1)
    recipe = json.loads((tmp_path / "recipe.json").read_text())
    del recipe["run"]["design"]  # as release 0.1.0 wrote it
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    command("train", pictures, "-o", tmp_path, *EVEN_ONLY, 2)
    autoencoder, codebooks = RunFolder(tmp_path).variant("even", CPU)
    assert read_checkpoint(tmp_path / "even.pt")["step"] == 2
    assert autoencoder.largest_stride == codebooks.quantizer.largest_stride == 32
    command("export", tmp_path, "-o", tmp_path / "model", "--profile-frames", 1, "--fit-frames", 8)
    codec, rgb = Codec.load(tmp_path / "model"), scene(99)
    assert cv2.PSNR(rgb, codec.decode(codec.encode(rgb, 8, focus=False))) > 17


def test_export_never_overwrites_a_model(run, model):
    with pytest.raises(ValueError, match="is not empty"):
        command("export", run, "-o", model)


def test_a_fixed_depth_is_not_added_where_it_would_be_hidden(model, pictures, tmp_path):
    command("train", pictures, "-o", tmp_path, *SMALL_PAPER, "--depth", 1, "--steps", 1)
    with pytest.raises(ValueError, match="holds a layered model"):
        command("export", tmp_path, "-o", model)


def test_a_model_gives_back_the_weights_and_tables_that_made_it(run, model):
    assert (model / "even" / trainable.TRAINABLE_FILE).stat().st_size <= 1_900_000
    autoencoder, codebooks = new_variant(NEWEST_DESIGN, CPU)
    trainable.StartingModel(model).load("even", autoencoder, codebooks)
    original, _ = RunFolder(run).variant("even", CPU)
    original.ignore_focus()
    trained = original.state_dict()
    for name, weight in autoencoder.state_dict().items():
        np.testing.assert_allclose(weight, trained[name], atol=weight.abs().numpy().max(initial=0) / 250)
    exported, rebuilt = Model(model).variants["even"].quantizer, codebooks.quantizer
    assert np.array_equal(rebuilt.codebooks, exported.codebooks)
    np.testing.assert_allclose(rebuilt.codeword_bits, exported.codeword_bits, atol=0.15)
    np.testing.assert_allclose(rebuilt.flag_chances, exported.flag_chances, atol=0.01 * 65536)


def test_adapting_starts_both_stages_from_the_model(run, model, pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("roadcast.cli.training.SHIPPED_MODEL", model)
    command("train", pictures / "0.png", "--init", "-o", tmp_path, "--even-steps", 1, "--focus-steps", 1)
    before = read_checkpoint(run / "even.pt")["stage"]
    for stage in ("even", "focus"):
        after = read_checkpoint(tmp_path / f"{stage}.pt")["stage"]
        basis, weight = "autoencoder.skeleton.fine.basis", "autoencoder.encoder.enter.weight"
        assert torch.equal(after[basis], before[basis])
        assert 0 < (after[weight] - before[weight]).abs().max() < 0.01
    assert BDD100K in RunFolder(tmp_path).origins("importance")
    assert RunFolder(tmp_path).importance_network([]) == (model / "importance.onnx").read_bytes()


def test_a_draft_keeps_the_better_part_resumes_and_reads_what_its_start_wrote(model, tmp_path):
    write_picture(road := tmp_path / "road.png", drive(0, 1)[0])
    out, comparison = tmp_path / "out", Comparison(model, read_dataset(road), [])
    draft = partial(Draft, out, "inputs", comparison, adapts=True, keep_new=False)

    def even_of(source):
        def make(folder):
            retire(folder, "even")
            shutil.copytree(source / "even", folder / "even")

        return make

    def interrupted(folder):
        shutil.rmtree(folder / "even")
        raise KeyboardInterrupt

    first = draft()
    first.offer("better", EVEN_STILLS, even_of(SHIPPED_MODEL))
    with pytest.raises(KeyboardInterrupt):
        first.offer("worse", EVEN_STILLS, interrupted)
    second = draft()
    second.offer("better", EVEN_STILLS, interrupted)
    second.offer("worse", EVEN_STILLS, even_of(model))
    second.finish()
    assert re.match("better: kept the new.*\nworse: kept the old", (out / COMPARISON_FILE).read_text())
    made, start, rgb = Codec.load(out), Codec.load(model), scene(99)
    assert made.model.variants["even"].settings == Codec.load().model.variants["even"].settings
    assert np.array_equal(made.decode(start.encode(rgb)), start.decode(start.encode(rgb)))


@pytest.mark.parametrize(("content", "cause"), [(None, "is missing"), (b"PK\3\4", "is damaged")])
def test_adapting_names_a_bad_weights_file(model, pictures, tmp_path, content, cause):
    file = shutil.copytree(model, tmp_path / "model") / "even" / trainable.TRAINABLE_FILE
    file.write_bytes(content) if content else file.unlink()
    with pytest.raises(ValueError, match=f"{trainable.TRAINABLE_FILE} {cause}"):
        command("train", pictures, "-o", tmp_path / "run", "--init", tmp_path / "model", *EVEN_ONLY, 1)


def test_a_users_detector_changes_what_the_focus_stage_learns(run, pictures, shared, tmp_path):
    heads = []
    for name, more in (("without", ()), ("with", ("--detector", shared / "models/yolov8n.pt"))):
        folder = shutil.copytree(run, tmp_path / name)
        command("train", pictures, "-o", folder, "--even-steps", 0, "--focus-steps", 1, *more)
        heads.append(read_checkpoint(folder / "focus.pt")["stage"]["autoencoder.decoder_head.weight"])
    assert not torch.equal(*heads)
    with pytest.raises(ValueError, match="other --detector"):
        command("train", pictures, "-o", folder, "--even-steps", 0, "--focus-steps", 2)

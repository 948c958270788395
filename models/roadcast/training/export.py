"""`roadcast export`: from a run's checkpoints to a model folder."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from roadcast.codec.entropy.quantizer import Quantizer, RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.entropy.rvq_coder import Ints
from roadcast.codec.focus.importance import find_road_users, to_levels
from roadcast.codec.focus.salience import Contrast, contrast
from roadcast.codec.intra.budget import Budget, layer_bytes
from roadcast.codec.model import (
    DETAIL,
    EVEN,
    FOCUS,
    IMPORTANCE_FILE,
    QUANTIZER_FILE,
    VIDEO,
    Model,
    depth_name,
    write_settings,
)
from roadcast.codec.picture import CELL, Rgb, halve, pad, shrink
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.codec.sizes import wants_half_size
from roadcast.codec.transform.graphs import DECODER_FILE, ENCODER_FILE, PATCHES_FILE, Feed, SplitTransform
from roadcast.inference.sessions import open_session
from roadcast.media.dataset import Dataset
from roadcast.media.pictures import read_picture
from roadcast.media.progress import progress
from roadcast.perception import Detector
from roadcast.training import paper
from roadcast.training.clips import read_clips
from roadcast.training.comparison import DEEP_STILLS, EVEN_STILLS, STILLS, Comparison
from roadcast.training.draft import Draft, check_is_new, retire
from roadcast.training.fit_video import VideoFit
from roadcast.training.frames import shuffled
from roadcast.training.graphs import (
    CALIBRATION_FRAMES,
    in_8_bits,
    network_graphs,
    picture_feeds,
)
from roadcast.training.linear_variants import write_detail
from roadcast.training.loop import read_checkpoint, say
from roadcast.training.machine import CPU, Machine
from roadcast.training.material import Material
from roadcast.training.networks import PyramidAutoencoder
from roadcast.training.origins import (
    IMPORTANCE,
    own_pictures,
    read_origins,
    record_origins,
    restrictions,
    write_origins,
)
from roadcast.training.paper_export import write_fixed_depth
from roadcast.training.profiling import write_measured_profile
from roadcast.training.run import RunFolder
from roadcast.training.tables import check_options, fit_tables
from roadcast.training.trainable import write_trainable

_ELASTICITY = {EVEN: 0.0, FOCUS: 0.7}
"""See `Budget`. With focus on, a frame full of road users gets more bytes than an empty road."""
_REFERENCE_DEPTH, _FIT_DEPTH = 4, 8
_FRAMES_FOR_A_DETAIL = 10
"""Detail layers have many codewords, so they are fitted on one picture for this many."""
_SMOOTHING = 1.0
_MOST_CODEWORDS = 1 << 16


@dataclass(frozen=True)
class Options:
    order: int
    smoothing: float | None
    fit_frames: int
    profile_frames: int
    clips: list[Path]
    detector: Path | None
    filter_steps: int
    keep_new: bool = False
    """Whether a new part replaces the starting model's even where it measures worse."""
    depths: tuple[int, ...] = ()
    """Of a run in the paper's configuration; none means all that it holds."""


def export(run_path: Path, model: Path, options: Options, where: Machine) -> None:
    """The model appears in `model` only once everything has been made and measured."""
    run = RunFolder(run_path)
    sources = run.sources()
    fixed = bool(options.depths or run.depths())
    smoothing = options.smoothing
    if smoothing is None:
        smoothing = paper.SMOOTHING if fixed else _SMOOTHING
    check_options(options.order, smoothing)
    names = _depth_names(run, model, options) if fixed else _layered_names(run, model)
    if options.detector:
        Detector.load(options.detector)
    more_clips = read_clips(options.clips)
    material = Material.read(sources)
    if any(run.setting(name, now) != now for name, now in material.fingerprints().items()):
        say("The pictures or videos have changed since training: some measured frames may have been learned.")
    material = run.prepare(material, where)
    if not material.aside:
        say("Too few pictures to set any aside: the model is measured on training pictures.")
    if fixed:
        _export_depths(run, names, model, material, options, smoothing)
    else:
        _export_layered(run, names, model, material.with_clips(*more_clips), options, smoothing, where)


def _export_layered(
    run: RunFolder,
    names: list[str],
    model: Path,
    material: Material,
    options: Options,
    smoothing: float,
    where: Machine,
) -> None:
    datasets, start = material.datasets, run.start()
    if run.setting("--init") and not start:
        say(
            f"{run.path} holds no copy of the model that it started from, so every new part is kept. "
            "To compare them, run its `roadcast train` command again first."
        )
    steps = {name: read_checkpoint(run.checkpoint(name))["step"] for name in run.stages()}
    inputs = run.path.resolve(), run.recipe(), steps, material, options.order, smoothing, options.fit_frames
    comparison = Comparison(start or SHIPPED_MODEL, material.measured, material.aside_clips)
    draft = Draft(model, inputs, comparison, adapts=start is not None, keep_new=options.keep_new)

    def write_importance(folder: Path) -> None:
        (folder / IMPORTANCE_FILE).write_bytes(run.importance_network(datasets))
        record_origins(folder, IMPORTANCE, run.origins(IMPORTANCE))

    def write_stills(name: str, folder: Path) -> None:
        say(f"Exporting {name} at step {steps[name]}")
        retire(folder, name)
        _LayeredExport(run, folder / name, datasets).write(options.fit_frames, options.order, smoothing)
        record_origins(folder, name, run.origins(name))

    def write_detail_layers(folder: Path) -> None:
        retire(folder, DETAIL)
        write_detail(folder, _pictures(datasets[-1:], options.fit_frames // _FRAMES_FOR_A_DETAIL, DETAIL))
        record_origins(folder, DETAIL, [own_pictures(run.sources())])

    if IMPORTANCE in steps or not start:
        draft.offer(IMPORTANCE, STILLS, write_importance)
    for name in names:
        draft.offer(name, EVEN_STILLS if name == EVEN else STILLS, partial(write_stills, name))
    draft.offer(DETAIL, DEEP_STILLS, write_detail_layers)
    if material.clips:
        origin = own_pictures([*run.sources(), *options.clips])
        VideoFit(material.clips, origin, options.fit_frames, options.filter_steps, where).add_to(draft)
    write_measured_profile(draft.folder, material.measured, options.profile_frames, options.detector)
    draft.finish()
    if not (model / VIDEO).exists():
        terms = " and ".join(
            dict.fromkeys(each.terms for each in read_origins(SHIPPED_MODEL, [VIDEO])[VIDEO])
        )
        say(f"There was no video to fit on, so it uses the shipped predicted frames, under {terms}.")


def _export_depths(
    run: RunFolder, names: list[str], model: Path, material: Material, options: Options, smoothing: float
) -> None:
    """Parts that the folder has already stay as they are."""
    model.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(shutil.copytree(model, Path(scratch) / "model"))
        if (draft / IMPORTANCE_FILE).exists():
            origins = read_origins(draft, [IMPORTANCE, *Model(draft).variants])
        else:
            (draft / IMPORTANCE_FILE).write_bytes(run.importance_network(material.datasets))
            origins = {IMPORTANCE: run.origins(IMPORTANCE)}
        for name in names:
            say(f"Exporting {name} at step {read_checkpoint(run.checkpoint(name))['step']}")
            pictures = _pictures(material.datasets, options.fit_frames, name)
            write_fixed_depth(draft / name, *run.variant(name, CPU), pictures, options.order, smoothing)
            origins[name] = run.origins(name)
        write_origins(draft, origins)
        write_measured_profile(draft, material.measured, options.profile_frames, options.detector)
        for made in draft.iterdir():
            if made.is_file():
                shutil.copyfile(made, model / made.name)
            elif not (model / made.name).exists():
                shutil.copytree(made, model / made.name)
    say(f"Wrote {model}. Name it with --model.")
    for sentence in restrictions(origins):
        say(sentence)


def _layered_names(run: RunFolder, model: Path) -> list[str]:
    names = [name for name in (EVEN, FOCUS) if name in run.stages()]
    if not (names or (run.start() and run.stages())):
        raise ValueError(f"{run.path} holds no checkpoint of a codec yet")
    check_is_new(model)
    return names


def _depth_names(run: RunFolder, model: Path, options: Options) -> list[str]:
    depths = sorted(set(options.depths)) or run.depths()
    if missing := [depth for depth in depths if depth not in run.depths()]:
        raise ValueError(f"{run.path} has no depth {missing[0]}: `train --preset paper --depth` makes one")
    if options.clips:
        raise ValueError("--clip is for predicted frames, which the paper's configuration does not have")
    if model.exists() and any(model.iterdir()):
        there = Model(model)
        if there.layered:
            raise ValueError(f"{model} holds a layered model, which would hide these depths")
        if taken := [depth for depth in depths if depth in there.depths]:
            raise ValueError(f"{model} has depth {taken[0]} already, whose streams would no longer decode")
    return list(map(depth_name, depths))


def _pictures(datasets: list[Dataset], count: int, name: str) -> Iterator[Rgb]:
    count = min(max(count, 1), sum(map(len, datasets)))
    samples = islice(shuffled(datasets, np.random.default_rng(0)), count)
    for sample, _ in progress(samples, f"Fitting {name}", count):
        yield read_picture(sample.path)


class _LayeredExport:
    def __init__(self, run: RunFolder, folder: Path, datasets: list[Dataset]) -> None:
        autoencoder, codebooks = run.variant(folder.name, CPU)
        assert isinstance(autoencoder, PyramidAutoencoder)
        if folder.name == EVEN:
            autoencoder.ignore_focus()
        self._autoencoder, self._folder, self._datasets = autoencoder, folder, datasets
        self._quantizer = Quantizer.from_bytes(codebooks.quantizer.to_bytes())
        self._transform = SplitTransform(folder)
        self._importance = open_session(folder.parent / IMPORTANCE_FILE) if folder.name == FOCUS else None
        self._steps_reached: list[float] = []

    def write(self, fit_frames: int, order: int, smoothing: float) -> None:
        folder = self._folder
        folder.mkdir()
        write_trainable(folder, self._autoencoder)
        self._autoencoder.patch_transform().save(folder / PATCHES_FILE)
        encoder, decoder = network_graphs(self._autoencoder)
        feeds = (
            self._transform.encoder_feed(each["picture"][0])[2] for each in picture_feeds(self._datasets)
        )
        (folder / ENCODER_FILE).write_bytes(in_8_bits(encoder, feeds))
        (folder / DECODER_FILE).write_bytes(in_8_bits(decoder, self._decoder_feeds()))
        quantizer = fit_tables(self._quantizer, self._logs(fit_frames), order, smoothing)
        (folder / QUANTIZER_FILE).write_bytes(quantizer.to_bytes())
        write_settings(
            folder, Budget.typical(self._steps_reached, _REFERENCE_DEPTH, _ELASTICITY[folder.name])
        )

    def _pictures(self, count: int) -> Iterator[Rgb]:
        return _pictures(self._datasets, count, self._folder.name)

    def _coded(self, rgb: Rgb, *depths: int) -> Iterator[RvqCoding]:
        """The coding at each depth in turn."""
        working = _working(rgb)
        padded = pad(working, self._quantizer.largest_stride)
        levels = np.zeros((padded.shape[0] // CELL, padded.shape[1] // CELL), np.uint8)
        if self._importance:
            road_users = find_road_users(self._importance, working, levels.shape)
            levels = to_levels(Contrast.by_cell(contrast(halve(padded))).added_to(*road_users))
        coding = RvqCoding(self._quantizer, levels, self._transform.latents(padded), log_rows=_MOST_CODEWORDS)
        coder, size = Coder.writer(0), layer_bytes(*rgb.shape[:2])
        for depth in depths:
            coding.advance(coder, _MOST_CODEWORDS, np.full_like(self._quantizer.steps, depth * size))
            yield coding

    def _decoder_feeds(self) -> Iterator[Feed]:
        for rgb, depth in zip(self._pictures(CALIBRATION_FRAMES), cycle((2, 4, 8)), strict=False):
            for coding in self._coded(rgb, depth):
                yield self._transform.decoder_feed(coding.tokens.coded, coding.hints())[1]

    def _logs(self, count: int) -> Iterator[Ints]:
        for rgb in self._pictures(count):
            codings = self._coded(rgb, _REFERENCE_DEPTH, _FIT_DEPTH)
            self._steps_reached.append(next(codings).step)
            yield next(codings).log


def _working(rgb: Rgb) -> Rgb:
    return shrink(rgb, wants_half_size(*rgb.shape[:2]))

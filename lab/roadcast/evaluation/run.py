"""From a user's choices to a report. Everything that can be refused is refused before the long work."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from roadcast.codec import Codec
from roadcast.evaluation.behaviour import LEAST_SIDE, check_behaviour
from roadcast.evaluation.cache import Cache
from roadcast.evaluation.crops import Crop, equal_byte_crops
from roadcast.evaluation.detectors import named_detector
from roadcast.evaluation.evaluator import FIRST_JUDGE, SECOND_JUDGE, Evaluator
from roadcast.evaluation.external import external_settings
from roadcast.evaluation.judge import MODEL_LABEL_SCORE, Judge
from roadcast.evaluation.material import CLIP_FPS, Material, read_material
from roadcast.evaluation.measures import MEASURES, PSNR, SSIM, Measure
from roadcast.evaluation.ours import Ours, our_settings, shared_importance
from roadcast.evaluation.peers import (
    AV1_VIDEO,
    HEVC,
    HEVC_VIDEO,
    HEVC_VIDEO_ROI,
    PEERS,
    ROI_PEERS,
    VIDEO_PEERS,
    peer_settings,
)
from roadcast.evaluation.ratios import compare, compare_full_size, psnr_gaps
from roadcast.evaluation.results import LONG_VIDEO, STILLS, VIDEO, Behaviour, ClipResult, Report
from roadcast.evaluation.scene_scores import score_lamps, score_scene
from roadcast.evaluation.settings import EACH_ALONE, KEY_EACH_SECOND, KEY_EACH_SEGMENT, STEADY, Setting
from roadcast.inference.sessions import Provider
from roadcast.perception import Detector
from roadcast.perception.downloads import DownloadError

STEADY_RATES = (800, 1600, 3200)
"""Bytes a frame: 64 to 256 kbit/s, what a thin link leaves for pictures."""
_SCORE_EVERY = 3  # frames of a steady stream; neighbours are too much alike to repay the detector's time


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """None means everything that applies."""

    sources: Sequence[Path]
    split: str = "val"
    frames: int | None = None
    model: Path | None = None
    height: int | None = None
    depths: Sequence[int] | Literal["all"] | None = None
    rates: Sequence[int] | None = None
    """Without either, pictures are coded at all depths and clips at `STEADY_RATES`."""
    peers: Sequence[str] | None = None
    peer_sizes: tuple[str, ...] | None = None
    external: Sequence[Path] = ()
    measures: Sequence[str] | None = None
    detector: Path | None = None
    second_detector: str | None = None
    lpips_tiles: int = 4
    provider: Provider = "cpu"
    cache: Path | None = None
    crops: bool = False

    def wants(self, measure: str) -> bool:
        return self.measures is None or measure in self.measures


def evaluate(options: EvaluationOptions) -> tuple[Report, list[list[Crop]]]:
    for kind, chosen, known in (("peer", options.peers, PEERS), ("measure", options.measures, MEASURES)):
        if unknown := [name for name in chosen or () if name not in known]:
            raise ValueError(f"there is no {kind} {unknown[0]!r}; choose from {', '.join(known)}")
    if options.rates is not None and options.depths is not None:
        raise ValueError("choose either --depths or --rates")
    score_every = _SCORE_EVERY if options.depths is None else 1
    material = read_material(
        options.sources, options.split, options.frames, height=options.height, score_every=score_every
    )
    is_steady = material.is_video and options.depths is None
    rates = tuple(options.rates or (STEADY_RATES if is_steady else ()))
    notes: list[str] = []
    judges, peers = _judges(options, material, notes), _peer_names(options, material, is_steady)
    codec = None
    if options.depths is None or options.depths or set(peers) & set(ROI_PEERS):
        codec = Codec.load(options.model, provider=options.provider)
        codec.warm_up()
    ours = _our_settings(options, material, codec, rates, peers, notes) if codec else []
    settings = [*ours, *_rival_settings(options, material, codec, rates, peers, notes)]
    if not settings:
        raise ValueError("nothing to evaluate: choose a depth, a peer or an outside codec")
    with closing(Cache(options.cache)) as cache:
        evaluator = Evaluator(material, _measures(options, notes), judges, cache)
        curves = evaluator.run(settings)
        scene = list(score_scene(material, settings, cache)) if options.wants("scene") else []
        scene += score_lamps(material, settings, cache) if options.wants("lamps") else []
        behaviour = _behaviour(ours, material, notes) if options.wants("behaviour") else ()
        crops = list(equal_byte_crops(evaluator, material, settings, cache)) if options.crops else []
    positions = [position for names in material.names for position in range(len(names))]
    key_frames = (index for index, position in enumerate(positions) if position % CLIP_FPS == 0)
    report = Report(
        sources=_source_names(options, material),
        model=options.model.resolve().name if options.model else None,
        frames=len(positions),
        segments=len(material.names),
        labels=("data set" if material.class_names else "model-labelled") if judges else None,
        rates=rates or None,
        key_frames=(() if is_steady else tuple(key_frames)) if material.is_video else None,
        original=curves.original,
        rows=curves.rows,
        comparisons=tuple(compare(curves.points)),
        psnr_gaps=tuple(psnr_gaps(curves.points)),
        clips=tuple(
            ClipResult(clip.name, tuple(compare(points)), tuple(psnr_gaps(points)))
            for clip, points in curves.points_by_clip.items()
        ),
        full_size=tuple(compare_full_size(curves.points)),
        scene=tuple(scene),
        behaviour=behaviour,
        notes=tuple(notes),
    )
    return report, crops


def _source_names(options: EvaluationOptions, material: Material) -> tuple[str, ...]:
    """Without the folders above them, since a report is passed around. A data.yaml needs its folder."""
    paths = [source.resolve() for source in options.sources]
    names = [f"{path.parent.name}/{path.name}" if path.stem == "data" else path.name for path in paths]
    return tuple(f"{name} ({options.split})" if material.class_names else name for name in names)


def _peer_names(options: EvaluationOptions, material: Material, is_steady: bool) -> Sequence[str]:
    if options.peers is None:
        if material.is_video:
            return (HEVC_VIDEO, AV1_VIDEO) if is_steady else (HEVC, HEVC_VIDEO, HEVC_VIDEO_ROI)
        return [name for name in PEERS if name not in VIDEO_PEERS]
    if not material.is_video and (video := [name for name in options.peers if name in VIDEO_PEERS]):
        raise ValueError(f"the peer {video[0]} needs clips, not pictures")
    if AV1_VIDEO in options.peers and not is_steady:
        raise ValueError(f"the peer {AV1_VIDEO} runs at constant rates: pass --rates in place of --depths")
    return options.peers


def _our_settings(
    options: EvaluationOptions,
    material: Material,
    codec: Codec,
    rates: Sequence[int],
    peers: Sequence[str],
    notes: list[str],
) -> list[Ours]:
    playbacks = {STILLS: EACH_ALONE}
    if material.is_video and not codec.predicts:
        notes.append("This model cannot predict from earlier frames, so only its stills are shown.")
    elif material.is_video and rates:
        if set(peers) <= set(VIDEO_PEERS):
            del playbacks[STILLS]
        playbacks[VIDEO] = STEADY
    elif material.is_video:
        playbacks[VIDEO] = KEY_EACH_SECOND
        if HEVC_VIDEO_ROI in peers:
            playbacks[LONG_VIDEO] = KEY_EACH_SEGMENT
    depths = codec.depths if options.depths is None or isinstance(options.depths, str) else options.depths
    return our_settings(codec, playbacks, depths, rates)


def _rival_settings(
    options: EvaluationOptions,
    material: Material,
    codec: Codec | None,
    rates: Sequence[int],
    peers: Sequence[str],
    notes: list[str],
) -> list[Setting]:
    sizes = options.peer_sizes or (("half",) if material.is_video and rates else ("half", "full"))
    if peers and len(sizes) == 1:
        notes.append(f"The peers ran at {sizes[0]} size only; the other may suit them better.")
    importance = shared_importance(codec) if codec else None
    ladders = (setting for name in peers for setting in peer_settings(name, importance, rates))
    settings: list[Setting] = [setting for setting in ladders if setting.variant.startswith(sizes)]
    names = [name for segment in material.names for name in segment]
    if len({folder.resolve().name for folder in options.external}) < len(options.external):
        raise ValueError("an outside codec is named after its folder, but two folders share a name")
    return settings + [setting for folder in options.external for setting in external_settings(folder, names)]


def _behaviour(ours: Sequence[Ours], material: Material, notes: list[str]) -> tuple[Behaviour, ...]:
    if not ours or not (codec := ours[0].model).predicts:
        return ()
    depths = codec.depths if ours[0].is_rate else [setting.level for setting in ours]
    if not (results := tuple(check_behaviour(codec, material, depths))):
        notes.append(f"The behaviour checks are left out: they need at least {LEAST_SIDE} pixels a side.")
    return results


def _judges(options: EvaluationOptions, material: Material, notes: list[str]) -> dict[str, Judge]:
    switched_off = options.measures is None and str(options.detector).casefold() == "none"
    if switched_off or not options.wants("detection"):
        if options.second_detector:
            raise ValueError("a second detector needs a first, and the measure detection")
        return {}
    detector = Detector.load(options.detector, provider=options.provider)
    judges = {FIRST_JUDGE: Judge(detector, material.class_names)}
    notes.append(f"The detector is {detector.path.name}.")
    if name := options.second_detector:
        judges[SECOND_JUDGE] = Judge(named_detector(name, provider=options.provider), material.class_names)
        notes.append(f"The second detector is {Path(name).name}.")
    if not material.class_names:
        notes.append(
            f"The true boxes are model-labelled: the detector's on the originals, over {MODEL_LABEL_SCORE}."
        )
    if unknown := ", ".join(judges[FIRST_JUDGE].unknown_classes):
        notes.append(f"Precision, recall, mAP and WDS leave out the classes that it lacks: {unknown}.")
    return judges


def _measures(options: EvaluationOptions, notes: list[str]) -> dict[str, Measure]:
    measures = {name: measure for name, measure in (("psnr", PSNR), ("ssim", SSIM)) if options.wants(name)}
    for name in (name for name in ("lpips", "fid") if options.wants(name)):
        try:
            from roadcast.evaluation import perceptual  # torch takes seconds to import

            if name == "lpips":
                measures[name] = perceptual.lpips_measure(options.lpips_tiles)
                tiles = options.lpips_tiles
                part = "whole frames" if tiles == 1 else f"one tile of {tiles}x{tiles} from each frame"
                notes.append(f"LPIPS uses timm's {perceptual.LPIPS_BACKBONE}, on {part}.")
            else:
                measures[name] = perceptual.fid_measure()
                notes.append(
                    f"FID uses timm's {perceptual.FID_BACKBONE}; compare it only within this report."
                )
        except (DownloadError, ModuleNotFoundError) as error:
            if options.measures is not None:
                raise
            notes.append(f"{name.upper()} is left out: {error}.")
    return measures

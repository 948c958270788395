"""From a user's choices to a report. Everything that can be refused is refused before the long work."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from roadcast.codec import Codec
from roadcast.evaluation.cache import Cache
from roadcast.evaluation.crops import Crop, equal_byte_crops
from roadcast.evaluation.external import external_settings
from roadcast.evaluation.judge import MODEL_LABEL_SCORE, Judge
from roadcast.evaluation.material import Material, read_material
from roadcast.evaluation.measures import MEASURES, PSNR, SSIM, Measure
from roadcast.evaluation.ours import our_settings, shared_importance
from roadcast.evaluation.peers import HEVC_ROI, HEVC_VIDEO, PEERS, peer_settings
from roadcast.evaluation.results import Report
from roadcast.evaluation.settings import Setting
from roadcast.evaluation.study import Study
from roadcast.inference.sessions import Provider
from roadcast.perception import Detector
from roadcast.perception.downloads import DownloadError

_NOTES = (
    "A level is a depth for roadcast, a quantizer for hevc and a quality for avif and jpeg. "
    "Times are medians of CPU time.",
    "The best peer is whichever of jpeg, hevc and avif, at full or half size, needs the fewest bytes. "
    "≥ and ≤ mark a score beyond the ends of the rival's curves.",
)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """None means everything that applies."""

    sources: Sequence[Path]
    split: str = "val"
    frames: int | None = None
    model: Path | None = None
    depths: Sequence[int] | None = None
    peers: Sequence[str] | None = None
    external: Sequence[Path] = ()
    measures: Sequence[str] | None = None
    detector: Path | None = None
    lpips_tiles: int = 4
    provider: Provider = "cpu"
    cache: Path | None = None
    crops: bool = False


def evaluate(plan: Plan) -> tuple[Report, list[list[Crop]]]:
    for kind, chosen, known in (("peer", plan.peers, PEERS), ("measure", plan.measures, MEASURES)):
        if unknown := [name for name in chosen or () if name not in known]:
            raise ValueError(f"there is no {kind} {unknown[0]!r}; choose from {', '.join(known)}")
    material = read_material(plan.sources, plan.split, plan.frames)
    notes = list(_NOTES)
    judge = _judge(plan, material, notes)
    settings = _settings(plan, material, notes)
    with closing(Cache(plan.cache)) as cache:
        study = Study(material, _measures(plan, notes), judge, cache)
        report = study.run(settings, notes)
        return report, list(equal_byte_crops(study, material, settings, cache)) if plan.crops else []


def _settings(plan: Plan, material: Material, notes: list[str]) -> list[Setting]:
    peers = plan.peers
    if peers is None:
        peers = ("hevc", HEVC_VIDEO) if material.is_video else [name for name in PEERS if name != HEVC_VIDEO]
    if HEVC_VIDEO in peers and not material.is_video:
        raise ValueError(f"the peer {HEVC_VIDEO} needs clips, not pictures")
    settings: list[Setting] = []
    importance = None
    ours = plan.depths is None or len(plan.depths) > 0
    if ours or HEVC_ROI in peers:
        codec = Codec.load(plan.model, provider=plan.provider)
        codec.warm_up()
        importance = shared_importance(codec)
        settings += our_settings(codec, plan.depths, video=material.is_video) if ours else []
        if material.is_video and not codec.predicts:
            notes.append("This model cannot predict from earlier frames, so only its stills are shown.")
    settings += [setting for name in peers for setting in peer_settings(name, importance)]
    if HEVC_ROI in peers:
        notes.append(f"{HEVC_ROI} is x265 given roadcast's importance map as regions of interest.")
    names = [name for run in material.names for name in run]
    if len({folder.resolve().name for folder in plan.external}) < len(plan.external):
        raise ValueError("an outside codec is named after its folder, but two folders share a name")
    settings += [setting for folder in plan.external for setting in external_settings(folder, names)]
    if not settings:
        raise ValueError("nothing to evaluate: choose a depth, a peer or an outside codec")
    return settings


def _judge(plan: Plan, material: Material, notes: list[str]) -> Judge | None:
    if plan.measures is None and str(plan.detector).casefold() == "none":
        return None
    if plan.measures is not None and "detection" not in plan.measures:
        return None
    detector = Detector.load(plan.detector, provider=plan.provider)
    judge = Judge(detector, material.class_names)
    notes.append(f"The detector is {detector.path.name}.")
    if not material.class_names:
        notes.append(
            f"The true boxes are model-labelled: its own on the originals, over {MODEL_LABEL_SCORE}."
        )
    if judge.unknown_classes:
        names = ", ".join(judge.unknown_classes)
        notes.append(f"Precision, recall, mAP and WDS leave out the classes that it lacks: {names}.")
    return judge


def _measures(plan: Plan, notes: list[str]) -> dict[str, Measure]:
    wanted = MEASURES if plan.measures is None else plan.measures
    measures = {name: measure for name, measure in (("psnr", PSNR), ("ssim", SSIM)) if name in wanted}
    for name in (name for name in ("lpips", "fid") if name in wanted):
        from roadcast.evaluation import perceptual  # torch takes seconds to import

        try:
            if name == "lpips":
                measures[name] = perceptual.lpips_measure(plan.lpips_tiles)
                tiles = plan.lpips_tiles
                part = "whole frames" if tiles == 1 else f"one tile of {tiles}x{tiles} from each frame"
                notes.append(f"LPIPS uses timm's {perceptual.LPIPS_BACKBONE}, on {part}.")
            else:
                measures[name] = perceptual.fid_measure()
                notes.append(
                    f"FID uses timm's {perceptual.FID_BACKBONE}; compare it only within this report."
                )
        except DownloadError as error:
            if plan.measures is not None:
                raise
            notes.append(f"{name.upper()} is left out: {error}.")
    return measures

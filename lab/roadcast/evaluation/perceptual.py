"""LPIPS and FID's features, on ImageNet networks from timm."""

import zlib
from functools import cache
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from torchmetrics.functional.image.lpips import _LPIPS

from roadcast.evaluation.material import SourceFrame
from roadcast.evaluation.measures import Measure
from roadcast.media.pictures import Rgb
from roadcast.perception.detections import Floats
from roadcast.perception.downloads import DownloadError, offline

LPIPS_BACKBONE = "vgg16.tv_in1k"
FID_BACKBONE = "inception_v3.tv_in1k"
_LEAST_TILE_SIDE = 128  # smaller tiles are mostly border to VGG's deepest layers
_LEAST_VGG_SIDE = 16  # it halves the picture four times


def lpips_measure(tiles: int) -> Measure:
    """LPIPS is a mean over positions, so one tile of `tiles` x `tiles` from each frame samples it evenly.

    The original's content picks the tile: it is the same for every codec. No pixel is resized.
    """
    weights = _weights(LPIPS_BACKBONE)
    network = cache(lambda: lpips_network(_backbone(LPIPS_BACKBONE, weights)))
    latest: dict[str, list[torch.Tensor]] = {}

    def features(rgb: Rgb) -> list[torch.Tensor]:
        layers = network().net(network().scaling_layer(_tensor(rgb)))
        return [layer * torch.rsqrt(layer.square().sum(1, keepdim=True) + 1e-8) for layer in layers]

    @torch.inference_mode()
    def compute(frame: SourceFrame, rgb: Rgb) -> float:
        tile = _tile(frame, tiles)
        if frame.digest not in latest:  # half the work, and the same for every codec
            latest.clear()
            latest[frame.digest] = features(frame.rgb[tile])
        layers = zip(network().lins, latest[frame.digest], features(rgb[tile]), strict=True)
        return sum(float(weigh((a - b).square()).mean()) for weigh, a, b in layers)

    return Measure(f"lpips 1 {LPIPS_BACKBONE} {tiles}", compute)


def lpips_network(vgg: torch.nn.Module) -> Any:
    """torchmetrics' public class can only fetch VGG16 from torchvision's server; timm's is the same one."""
    network = _LPIPS(net="vgg", pnet_rand=True)
    trained = vgg.state_dict()
    network.net.load_state_dict(
        {name: trained[f"features.{name.partition('.')[2]}"] for name in network.net.state_dict()}
    )
    return network


def fid_measure() -> Measure:
    weights = _weights(FID_BACKBONE)
    network = cache(lambda: _backbone(FID_BACKBONE, weights))

    @torch.inference_mode()
    def compute(_: SourceFrame, rgb: Rgb) -> Floats:
        small = torch.nn.functional.interpolate(_tensor(rgb), (299, 299), mode="bilinear", antialias=True)
        return np.asarray(network()(small)[0], np.float32)

    return Measure(f"fid 1 {FID_BACKBONE}", compute, needs_original=False)


def _tile(frame: SourceFrame, tiles: int) -> tuple[slice, ...]:
    if min(frame.rgb.shape[:2]) < _LEAST_VGG_SIDE:
        raise ValueError(f"LPIPS needs at least {_LEAST_VGG_SIDE} pixels a side")
    random = np.random.default_rng(zlib.crc32(frame.digest.encode()))
    slices = []
    for side in frame.rgb.shape[:2]:
        count = max(1, min(tiles, side // _LEAST_TILE_SIDE))
        index = random.integers(count)
        slices.append(slice(index * side // count, (index + 1) * side // count))
    return tuple(slices)


def _tensor(rgb: Rgb) -> torch.Tensor:
    return torch.from_numpy(rgb[None].astype(np.float32)).permute(0, 3, 1, 2) / 127.5 - 1


def _weights(name: str) -> str:
    """Fetched at once, so that a failure comes before the long work; loaded only if the cache misses."""
    try:
        return hf_hub_download(f"timm/{name}", "model.safetensors", local_files_only=offline())
    except OSError as error:
        cause = "ROADCAST_OFFLINE is set" if offline() else type(error).__name__
        raise DownloadError(f"timm/{name} is not cached and cannot be downloaded ({cause})") from error


def _backbone(name: str, weights: str) -> torch.nn.Module:
    return timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay={"file": weights}, num_classes=0
    ).eval()

"""Networks that a loss or a stage starts from: timm's, which are downloaded, and a user's own YOLO."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import timm
from huggingface_hub import constants
from torch import Tensor, nn

from roadcast.perception.downloads import DownloadError, offline
from roadcast.training.detector import load_yolo
from roadcast.training.features import Features


@contextmanager
def downloading(what: str, way_out: str) -> Iterator[None]:
    """Makes timm obey `ROADCAST_OFFLINE`, and says how to go on without the file."""
    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = before or offline()
    try:
        yield
    except OSError as error:
        cause = "ROADCAST_OFFLINE is set" if offline() else f"the download failed ({type(error).__name__})"
        raise DownloadError(
            f"{what} is not in {constants.HF_HUB_CACHE} and {cause}: "
            f"run once with a network, or pass {way_out}"
        ) from error
    finally:
        constants.HF_HUB_OFFLINE = before


def lpips() -> nn.Module:
    """The one that `eval` measures with."""
    from roadcast.evaluation.perceptual import LPIPS_BACKBONE, lpips_network  # takes seconds to import

    with downloading(f"timm/{LPIPS_BACKBONE}", "--lpips-weight 0"):
        network: nn.Module = lpips_network(timm.create_model(LPIPS_BACKBONE, pretrained=True))
    return network


class YoloFeatures(Features):
    """The maps that a detector's neck and head read."""

    def __init__(self, weights: Path) -> None:
        super().__init__()
        network = load_yolo(weights).model.float().eval().fuse(verbose=False)
        self.layers = network.model[:-1].requires_grad_(False)
        self._read_later: list[int] = sorted(set(network.save))

    def forward(self, pictures: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        for layer in self.layers:
            earlier = maps or [pictures / 255]
            maps.append(
                layer(earlier[layer.f] if isinstance(layer.f, int) else [earlier[i] for i in layer.f])
            )
        return [maps[index] for index in self._read_later]

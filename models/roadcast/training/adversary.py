"""The GAN loss: a network that tells decoded patches from original ones, with a hinge."""

import torch
from torch import Tensor, nn
from torch.func import functional_call


class Adversary(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.critic = nn.Sequential()
        for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
            self.critic.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)])
        self.critic.append(nn.Conv2d(4 * width, 1, 3, padding=1))

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 2e-4, (0.5, 0.9))

    def forward(self, decoded: Tensor, originals: Tensor) -> tuple[Tensor, Tensor]:
        """The codec's loss and the critic's. Neither reaches the other's weights, so the sum trains both."""
        held_still = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        unconvincing = -functional_call(self.critic, held_still, decoded).float().mean()
        fake, real = self.critic(torch.cat([decoded.detach(), originals])).float().chunk(2)
        return unconvincing, (1 + fake).relu().mean() + (1 - real).relu().mean()

"""A small conditional U-Net without normalisation or attention, which is quick on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Block(nn.Module):
    """Two convolutions around a skip connection, with gains and biases from an embedding."""

    def __init__(self, width: int, embedding: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.modulation = nn.Linear(embedding, 2 * width)
        nn.init.zeros_(self.second.weight)
        nn.init.zeros_(self.modulation.weight)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        gain, bias = self.modulation(embedding)[..., None, None].chunk(2, dim=1)
        if len(embedding) == 1:
            # Folding them into the weights spares a pass over the features.
            weight = self.first.weight * (1 + gain[0, :, None])
            hidden = F.conv2d(features, weight, bias.flatten(), padding=1)
        else:
            hidden = torch.addcmul(bias, self.first(features), 1 + gain)
        return self.second(hidden.relu_()).add_(features)


class Stage(nn.ModuleList):
    """The blocks of one resolution."""

    def __init__(self, width: int, blocks: int, embedding: int) -> None:
        super().__init__(Block(width, embedding) for _ in range(blocks))

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        for block in self:
            features = block(features, embedding)
        return features


class UNet(nn.Module):
    """(batch, inputs, height, width) to (batch, outputs, height, width), for any size.

    Its first level is at half resolution. Untrained, its output is zero.
    """

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], blocks: int, embedding: int
    ) -> None:
        super().__init__()
        self.head = nn.Conv2d(inputs, widths[0], 4, stride=2, padding=1)
        self.encoders = nn.ModuleList(Stage(width, blocks, embedding) for width in widths[:-1])
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.middle = Stage(widths[-1], 2 * blocks, embedding)
        self.ups = nn.ModuleList(nn.Conv2d(b, 4 * a, 1) for a, b in pairwise(widths))
        self.decoders = nn.ModuleList(Stage(width, blocks, embedding) for width in widths[:-1])
        self.tail = nn.Conv2d(widths[0], 4 * outputs, 3, padding=1)
        for parameter in self.tail.parameters():
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor, embedding: Tensor) -> Tensor:
        return self.with_features(inputs, embedding)[0]

    def with_features(self, inputs: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the features of the coarsest level."""
        (height, width), multiple = inputs.shape[-2:], 2 << len(self.downs)
        if height % multiple or width % multiple:
            inputs = F.pad(inputs, (0, -width % multiple, 0, -height % multiple), mode="replicate")
        features, skips = self.head(inputs.contiguous(memory_format=torch.channels_last)), []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(features, embedding))
            features = down(skips[-1])
        features = deepest = self.middle(features, embedding)
        for up, decoder in zip(reversed(self.ups), reversed(self.decoders), strict=True):
            features = decoder(F.pixel_shuffle(up(features), 2) + skips.pop(), embedding)
        return F.pixel_shuffle(self.tail(features), 2)[..., :height, :width].contiguous(), deepest


def high_pass(x: Tensor) -> Tensor:
    """x minus its 3 x 3 mean. Networks learn fine detail sooner when it is given separately."""
    padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return x - (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9

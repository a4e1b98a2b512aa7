"""The guided-diffusion U-Net in its original layout, without diffusers."""

import torch
from torch import nn
from torch.nn import functional as F


class Residual(nn.Module):
    def __init__(self, inputs, outputs, times, zoom=1):
        super().__init__()
        self.zoom = zoom
        self.in_layers = nn.Sequential(
            nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)
        )
        self.emb_layers = nn.Sequential(nn.SiLU(), nn.Linear(times, 2 * outputs))
        self.out_layers = nn.Sequential(
            nn.GroupNorm(32, outputs),
            nn.SiLU(),
            nn.Identity(),
            nn.Conv2d(outputs, outputs, 3, padding=1),
        )
        self.skip_connection = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x, time):
        hidden, x = (
            F.interpolate(part, scale_factor=self.zoom, mode="area")
            for part in (self.in_layers[:2](x), x)
        )
        gain, shift = self.emb_layers(time)[..., None, None].chunk(2, 1)
        hidden = self.out_layers[0](self.in_layers[2](hidden)) * (1 + gain) + shift
        return self.skip_connection(x) + self.out_layers[1:](hidden)


class Attention(nn.Module):
    new_order = False

    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv, self.proj_out = (
            nn.GroupNorm(32, width),
            nn.Conv1d(width, 3 * width, 1),
            nn.Conv1d(width, width, 1),
        )

    def forward(self, x, time):
        qkv = self.qkv(self.norm(x.flatten(2)))
        if self.new_order:
            q, k, v = (third.unflatten(1, (-1, 64)) for third in qkv.chunk(3, 1))
        else:
            q, k, v = qkv.unflatten(1, (-1, 192)).split(64, 2)
        mixed = v @ (k.mT @ q / 8).softmax(-2)
        return x + self.proj_out(mixed.flatten(1, 2)).reshape(x.shape)


class Reference(nn.Module):
    def __init__(self, base, blocks, attending):
        super().__init__()
        times, widths, skips = 4 * base, [base * n for n in (1, 1, 2, 2, 4, 4)], [base]
        self.time_embed = nn.Sequential(nn.Linear(base, times), nn.SiLU(), nn.Linear(times, times))
        self.input_blocks = nn.ModuleList([nn.Sequential(nn.Conv2d(3, base, 3, padding=1))])

        def group(inputs, level):
            attention = [Attention(widths[level])] if level in attending else []
            return nn.ModuleList([Residual(inputs, widths[level], times), *attention])

        for level, width in enumerate(widths):
            for _ in range(blocks):
                self.input_blocks.append(group(skips[-1], level))
                skips.append(width)
            if level < 5:
                self.input_blocks.append(nn.ModuleList([Residual(width, width, times, 0.5)]))
                skips.append(width)
        self.middle_block = nn.ModuleList(
            [*group(width, 5)[:1], Attention(width), *group(width, 5)[:1]]
        )
        self.output_blocks = nn.ModuleList()
        for level in range(5, -1, -1):
            for _ in range(blocks + 1):
                self.output_blocks.append(group(width + skips.pop(), level))
                width = widths[level]
            if level:
                self.output_blocks[-1].append(Residual(width, width, times, 2))
        self.out = nn.Sequential(
            nn.GroupNorm(32, base), nn.SiLU(), nn.Conv2d(base, 6, 3, padding=1)
        )

    def forward(self, x, step):
        half = self.time_embed[0].in_features // 2
        angles = step * 1e4 ** (-torch.arange(half)[None] / half)
        time = self.time_embed(torch.cat([angles.cos(), angles.sin()], 1))

        def through(layers, x):
            for layer in layers:
                x = layer(x, time)
            return x

        skips = [self.input_blocks[0](x)]
        for layers in self.input_blocks[1:]:
            skips.append(through(layers, skips[-1]))
        x = through(self.middle_block, skips[-1])
        for layers in self.output_blocks:
            x = through(layers, torch.cat([x, skips.pop()], 1))
        return self.out(x)

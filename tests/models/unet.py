"""The U-Net of Ronneberger, Fischer and Brox, in its common form: padded convolutions, and bilinear upsampling."""

import itertools

import torch
from torch import nn
from torch.nn import functional

WIDTHS = (64, 128, 256, 512, 512)


def _block(*widths):
    layers = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, classes=2):
        super().__init__()
        self.down = nn.ModuleList(_block(a, b, b) for a, b in itertools.pairwise((3, *WIDTHS)))
        self.up = nn.ModuleList(_block(2 * width, width, max(width // 2, WIDTHS[0])) for width in WIDTHS[-2::-1])
        self.head = nn.Conv2d(WIDTHS[0], classes, 1)

    def forward(self, image):
        skips = [self.down[0](image)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block, skip in zip(self.up, reversed(skips), strict=True):
            x = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
            # Pooling dropped the last row or column of an odd size.
            x = functional.pad(x, [0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]])
            x = block(torch.cat([skip, x], 1))
        return {"logits": self.head(x)}

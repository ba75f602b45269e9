"""The descriptor network in PyTorch. Only training and tuning import this."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from streamer.classifier.canvas import GROUND, SHAPE_FEATURES

DESCRIPTOR_WIDTH = 32
SUMMARY_WIDTH = 256
# (channels, kernel, stride) of each convolution.
LAYERS = ((48, 4, 4), (48, 3, 1), (96, 3, 2), (96, 3, 1), (192, 3, 2), (192, 3, 1), (384, 1, 1))


class Layer(nn.Module):
    """Convolution, batch norm and ReLU. The kernel is held as a matrix, which Muon needs."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.kernel, self.stride, self.padding = kernel, stride, (kernel - stride + 1) // 2
        self.matrix = nn.Parameter(nn.init.orthogonal_(torch.empty(outputs, kernel * kernel * inputs)))
        self.norm = nn.BatchNorm2d(outputs)

    def weight(self) -> Tensor:
        return self.matrix.view(len(self.matrix), self.kernel, self.kernel, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.norm(F.conv2d(x, self.weight(), None, self.stride, self.padding)), inplace=True)


class Network(nn.Module):
    """Canvases and shape features in; a bag of local descriptors and pooled features out."""

    def __init__(self, layers: tuple[tuple[int, int, int], ...] = LAYERS) -> None:
        super().__init__()
        widths = [1, *(layer[0] for layer in layers)]
        self.layers = nn.ModuleList(Layer(n, *layer) for n, layer in zip(widths, layers, strict=False))
        self.describe = nn.Conv2d(widths[-2], DESCRIPTOR_WIDTH, (1, 2), (1, 2))
        self.shape = nn.Sequential(nn.Linear(SHAPE_FEATURES, 64), nn.ReLU())
        self.summarise = nn.Sequential(
            nn.Linear(widths[-1] + 64, SUMMARY_WIDTH, bias=False), nn.BatchNorm1d(SUMMARY_WIDTH), nn.ReLU()
        )

    def maps(self, canvases: Tensor) -> list[Tensor]:
        x = (canvases.float() - GROUND).unsqueeze(1) / 64
        x = x.contiguous(memory_format=torch.channels_last)
        return [x := layer(x) for layer in self.layers]

    def read(self, maps: list[Tensor], shapes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The bag (crops, cells, width), the last map's mean, and the summary that joins it with the shape."""
        bags = F.normalize(self.describe(maps[-2]).flatten(2).transpose(1, 2).float(), dim=2)
        pooled = F.adaptive_avg_pool2d(maps[-1], 1).flatten(1)
        dropped = F.dropout(pooled, 0.1, self.training)
        return bags, pooled, self.summarise(torch.cat([dropped, self.shape(shapes)], 1))


class Classifier(nn.Module):
    """Two temporary heads: one reads the summary, one the Hausdorff average to a learned bag per class."""

    def __init__(self, network: Network, classes: int) -> None:
        super().__init__()
        self.network = network
        self.linear = nn.Linear(SUMMARY_WIDTH, classes)
        self.anchors = nn.Parameter(0.1 * torch.randn(3, classes, DESCRIPTOR_WIDTH))

    def forward(self, canvases: Tensor, shapes: Tensor) -> tuple[Tensor, Tensor]:
        bags, _, summary = self.network.read(self.network.maps(canvases), shapes)
        cosines = torch.einsum("nad,bkd->nabk", bags, F.normalize(self.anchors, dim=2)).float()
        there, back = ((2.05 - 2 * cosines.max(axis).values).sqrt().mean(1) for axis in (2, 1))
        return self.linear(summary).float(), -12 * torch.maximum(there, back)

"""The built-in architectures. Each takes any image size and number of channels."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from bench.resolution import is_small


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False), nn.BatchNorm2d(outputs)]


def _classifier(inputs: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes)]


def small(shape: list[int], classes: int, width: int = 16) -> nn.Module:
    """Strided convolutions down to 4×4 or less, and two linear layers. It is made to be attacked fast on a CPU."""
    channels, height, across = shape
    layers = [*_convolution(channels, width, kernel=4, stride=2), nn.ReLU(inplace=True)]
    channels, height, across = width, height // 2, across // 2
    while max(height, across) > 4:
        wider = min(2 * channels, 8 * width)
        layers += [*_convolution(channels, wider, stride=2), nn.ReLU(inplace=True)]
        channels, height, across = wider, (height + 1) // 2, (across + 1) // 2
    # Before the last ReLU, whose backward pass is slow when its two inputs differ in memory layout.
    layers.insert(-1, nn.Flatten())
    head = [nn.Linear(channels * height * across, 128), nn.ReLU(inplace=True), nn.Linear(128, classes)]
    return nn.Sequential(*layers, *head)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_convolution(inputs, outputs, stride=stride), nn.ReLU(inplace=True), *_convolution(outputs, outputs)
        )
        self.shortcut = nn.Sequential(*_convolution(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(self.body(features) + self.shortcut(features), inplace=True)


class PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        last = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.body = nn.Sequential(*_convolution(inputs, outputs, stride=stride), nn.ReLU(inplace=True), last)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None

    def forward(self, features: Tensor) -> Tensor:
        active = self.activate(features)
        return self.body(active) + (features if self.shortcut is None else self.shortcut(active))


def _stages(block: type[nn.Module], inputs: int, width: int, blocks: int) -> list[nn.Module]:
    layers = []
    for stage in range(3):
        for number in range(blocks):
            layers.append(block(inputs, width * 2**stage, 2 if stage and not number else 1))
            inputs = width * 2**stage
    return layers


def cifar_resnet(depth: int, shape: list[int], classes: int, width: int = 16) -> nn.Module:
    """He et al. 2016, section 4.2, with projections on the two shortcuts that change size."""
    stem = [*_convolution(shape[0], width), nn.ReLU(inplace=True)]
    return nn.Sequential(
        *stem, *_stages(ResidualBlock, width, width, (depth - 2) // 6), *_classifier(4 * width, classes)
    )


def wide_resnet(depth: int, shape: list[int], classes: int, width: int = 160) -> nn.Module:
    """Zagoruyko and Komodakis 2016. A width of 160 is their widening factor of 10."""
    stages = _stages(PreActivationBlock, 16, width, (depth - 4) // 6)
    head = [nn.BatchNorm2d(4 * width), nn.ReLU(inplace=True), *_classifier(4 * width, classes)]
    return nn.Sequential(nn.Conv2d(shape[0], 16, 3, padding=1, bias=False), *stages, *head)


class _Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def resnet10(shape: list[int], classes: int, width: int = 64) -> nn.Module:
    """An eighth of ResNet-18's arithmetic, in few and wide layers, which is what a GPU's tensor cores are fast on."""

    def layer(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
        return [*_convolution(inputs, outputs, stride=stride), nn.SiLU()]

    # Each 2×2 pixels become channels, padded to a multiple of eight: tensor cores are slow on three.
    channels, height, across = shape
    inputs = -(-4 * channels // 8) * 8
    layers: list[nn.Module] = [nn.ZeroPad2d((0, across % 2, 0, height % 2))] if height % 2 or across % 2 else []
    layers += [nn.PixelUnshuffle(2), nn.ZeroPad3d((0, 0, 0, 0, 0, inputs - 4 * channels))]
    for stage in range(3):
        outputs = width * 2**stage
        layers += [
            *layer(inputs, outputs, 2 if stage else 1),
            _Residual(*layer(outputs, outputs), *layer(outputs, outputs)),
        ]
        inputs = outputs
    return nn.Sequential(*layers, *_classifier(inputs, classes))


def imagenet_resnet(name: str, shape: list[int], classes: int) -> nn.Module:
    """torchvision's ResNet. For small images it gets the usual 3×3 stem, without pooling."""
    from torchvision.models import get_model

    network = get_model(name, num_classes=classes)
    if is_small(shape):
        network.conv1, network.maxpool = nn.Conv2d(shape[0], 64, 3, padding=1, bias=False), nn.Identity()
    elif shape[0] != 3:
        network.conv1 = nn.Conv2d(shape[0], 64, 7, 2, 3, bias=False)
    return network


BUILTIN: dict[str, Callable[..., nn.Module]] = {
    "small": small,
    "resnet10": resnet10,
    "resnet20": partial(cifar_resnet, 20),
    "resnet56": partial(cifar_resnet, 56),
    "wrn28": partial(wide_resnet, 28),
    "resnet18": partial(imagenet_resnet, "resnet18"),
    "resnet50": partial(imagenet_resnet, "resnet50"),
}

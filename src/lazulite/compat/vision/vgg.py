"""`torchvision.models.vgg` and `alexnet`: plain stacks of convolutions, and three dense layers."""

from __future__ import annotations

from collections.abc import Sequence

from lazulite import Tensor, nn


class _Stack(nn.Module):
    features: nn.Module
    avgpool: nn.Module
    classifier: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """A 3x3 convolution for each number of channels in `cfg`, and a pool for each "M"."""
    layers, inputs = nn.Sequential(), 3
    for width in cfg:
        if isinstance(width, str):
            layers.append(nn.MaxPool2d(2, 2))
        else:
            norm = [nn.BatchNorm2d(width)] if batch_norm else []
            layers.extend([nn.Conv2d(inputs, width, 3, padding=1), *norm, nn.ReLU(inplace=True)])
            inputs = width
    return layers


class VGG(_Stack):
    """Simonyan and Zisserman's classifier, on any `features` that end in 512 channels."""

    def __init__(
        self,
        features: nn.Module,
        num_classes: int = 1000,
        init_weights: bool = True,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.features, self.avgpool = features, nn.AdaptiveAvgPool2d((7, 7))
        self.classifier = nn.Sequential()
        for inputs in (512 * 7 * 7, 4096):
            self.classifier.extend([nn.Linear(inputs, 4096), nn.ReLU(True), nn.Dropout(dropout)])
        self.classifier.append(nn.Linear(4096, num_classes))
        for layer in self.modules() if init_weights else ():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")
            elif isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.01)
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.zeros_(layer.bias)


def vgg(depths: Sequence[int], batch_norm: bool, **options: object) -> VGG:
    """A VGG with this many convolutions before each of its five pools."""
    stages = zip((64, 128, 256, 512, 512), depths, strict=True)
    cfg = [entry for width, depth in stages for entry in (*[width] * depth, "M")]
    return VGG(make_layers(cfg, batch_norm), **options)  # type: ignore[arg-type]


class AlexNet(_Stack):
    """Krizhevsky's network, in its form for one GPU."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features = nn.Sequential()
        convolutions = [(3, 64, 11, 4, 2), (64, 192, 5, 1, 2), (192, 384, 3, 1, 1)]
        for i, sizes in enumerate([*convolutions, (384, 256, 3, 1, 1), (256, 256, 3, 1, 1)]):
            pool = [nn.MaxPool2d(3, 2)] if i in (0, 1, 4) else []
            self.features.extend([nn.Conv2d(*sizes), nn.ReLU(True), *pool])
        self.avgpool, self.classifier = nn.AdaptiveAvgPool2d((6, 6)), nn.Sequential()
        for inputs in (256 * 6 * 6, 4096):
            self.classifier.extend([nn.Dropout(dropout), nn.Linear(inputs, 4096), nn.ReLU(True)])
        self.classifier.append(nn.Linear(4096, num_classes))

"""`torchvision.models`: for each name, a function that makes the model, and its list of weights."""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import partial
from typing import Any

from lazulite import float32, nn
from lazulite.compat.downloads import load_state_dict_from_url
from lazulite.compat.vision.resnet import BasicBlock as BasicBlock
from lazulite.compat.vision.resnet import Bottleneck as Bottleneck
from lazulite.compat.vision.resnet import ResNet as ResNet
from lazulite.compat.vision.resnet import conv1x1 as conv1x1
from lazulite.compat.vision.resnet import conv3x3 as conv3x3
from lazulite.compat.vision.vgg import VGG as VGG
from lazulite.compat.vision.vgg import AlexNet as AlexNet
from lazulite.compat.vision.vgg import make_layers as make_layers
from lazulite.compat.vision.vgg import vgg as _vgg
from lazulite.data import transforms

_basic, _bottleneck = partial(ResNet, BasicBlock), partial(ResNet, Bottleneck)
_50, _101 = partial(_bottleneck, (3, 4, 6, 3)), partial(_bottleneck, (3, 4, 23, 3))
_next50 = partial(_50, groups=32, width_per_group=4)
_next101 = partial(_101, groups=32, width_per_group=8)

# Each model's constructor, and what follows its name in that of each file of weights, oldest first.
_MODELS: dict[str, tuple[Callable[..., nn.Module], str]] = {
    "AlexNet": (AlexNet, "owt-7be5be79"),
    "ResNet18": (partial(_basic, (2, 2, 2, 2)), "f37072fd"),
    "ResNet34": (partial(_basic, (3, 4, 6, 3)), "b627a593"),
    "ResNet50": (_50, "0676ba61 11ad3fa6"),
    "ResNet101": (_101, "63fe2227 cd907fc2"),
    "ResNet152": (partial(_bottleneck, (3, 8, 36, 3)), "394f9c45 f82ba261"),
    "ResNeXt50_32X4D": (_next50, "7cdf4587 1a0047aa"),
    "ResNeXt101_32X8D": (_next101, "8ba56ff5 110c445d"),
    "Wide_ResNet50_2": (partial(_50, width_per_group=128), "95faca4d 9ba9bcbe"),
    "Wide_ResNet101_2": (partial(_101, width_per_group=128), "32ee1156 d733dc28"),
    "VGG11": (partial(_vgg, (1, 1, 2, 2, 2), False), "8a719046"),
    "VGG13": (partial(_vgg, (2, 2, 2, 2, 2), False), "19584684"),
    "VGG16": (partial(_vgg, (2, 2, 3, 3, 3), False), "397923af"),
    "VGG19": (partial(_vgg, (2, 2, 4, 4, 4), False), "dcbb9e9d"),
    "VGG11_BN": (partial(_vgg, (1, 1, 2, 2, 2), True), "6002323d"),
    "VGG13_BN": (partial(_vgg, (2, 2, 2, 2, 2), True), "abd245e5"),
    "VGG16_BN": (partial(_vgg, (2, 2, 3, 3, 3), True), "6c64b313"),
    "VGG19_BN": (partial(_vgg, (2, 2, 4, 4, 4), True), "c79401a0"),
}
_RESIZES = {"IMAGENET1K_V1": 256, "IMAGENET1K_V2": 232}  # the shorter side, before the crop


class WeightsEnum(enum.Enum):
    """The published weights of one model. `DEFAULT` is the latest."""

    @property
    def url(self) -> str:
        return f"https://download.pytorch.org/models/{self.value}.pth"

    def get_state_dict(self, progress: bool = True, check_hash: bool = True) -> Any:
        """The weights, which are downloaded once."""
        return load_state_dict_from_url(self.url, check_hash=check_hash)

    def transforms(self, antialias: bool = True) -> Callable[[Any], Any]:
        """How an image is prepared for these weights."""
        resize = transforms.Resize(_RESIZES[self.name], antialias=antialias)
        normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        floats = [transforms.ToImage(), transforms.ConvertImageDtype(float32)]
        return transforms.Compose([resize, transforms.CenterCrop(224), *floats, normalize])


def _define(title: str, construct: Callable[..., nn.Module], files: str) -> dict[str, Any]:
    name = title.lower()
    stems = [f"{name}-{file}" for file in files.split()]
    members = {**dict(zip(_RESIZES, stems, strict=False)), "DEFAULT": stems[-1]}
    published: Any = WeightsEnum(f"{title}_Weights", members, module=__name__)  # type: ignore[call-arg]

    def make(
        pretrained: bool = False, progress: bool = True, *, weights: Any = None, **options: Any
    ) -> nn.Module:
        if pretrained or weights is True:
            weights = "IMAGENET1K_V1"
        model = construct(**options)
        if weights:
            chosen = published[weights.rpartition(".")[2]] if isinstance(weights, str) else weights
            model.load_state_dict(chosen.get_state_dict())
        return model

    make.__name__ = make.__qualname__ = name
    return {name: make, published.__name__: published}


for _title, _entry in _MODELS.items():
    globals().update(_define(_title, *_entry))


def get_model(name: str, **config: Any) -> nn.Module:
    """The model of this name."""
    if name.lower() not in map(str.lower, _MODELS):
        raise NotImplementedError(f"lazulite lacks torchvision.models.{name}.")
    model: nn.Module = globals()[name.lower()](**config)
    return model

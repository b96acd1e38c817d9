"""Image transforms against torchvision's."""

import inspect

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from torchvision import transforms as theirs
from torchvision.transforms import v2

import lazulite as lz
from lazulite.data import transforms as ours

pytestmark = pytest.mark.usefixtures("interpreter")

CORNERS = [[0, 0], [20, 1], [22, 18], [1, 17]], [[2, 3], [19, 0], [21, 15], [0, 18]]
MODES = ["NEAREST", "NEAREST_EXACT", "BILINEAR", "BICUBIC"]
CALLS = [
    *[("resize", size, mode) for size in (17, (50, 9), [41], (7, 14)) for mode in MODES],
    *[("resize", size, mode, None, False) for size in (7, 60) for mode in MODES[2:]],
    ("resize", 17, "BILINEAR", 19),
    ("resized_crop", 2, 3, 11, 13, (8, 8)),
    *[("crop", *box) for box in [(1, 2, 5, 6), (-2, 20, 9, 30)]],
    *[("center_crop", size) for size in [(10, 11), 36, (5, 47)]],
    ("hflip",),
    ("vflip",),
    *[("pad", n, 1, mode) for n in (2, [1, 3], [1, 0, -2, 4]) for mode in ("constant", "edge")],
    *[("pad", [1, 2, 3, 4], 0, mode) for mode in ("reflect", "symmetric")],
    *[("rotate", a, mode, e) for a in (31, -90) for mode in MODES[::2] for e in (False, True)],
    ("rotate", 17, "BILINEAR", False, [3, 9], [1, 0, 1]),
    *[("affine", 21, [2, -3], 1.2, [9, -14], mode) for mode in MODES[::2]],
    ("affine", -8, [0, 1], 0.7, 11, "BILINEAR", [1, 0, 1], [0, 0]),
    *[("perspective", *CORNERS, mode, [1.0]) for mode in MODES[::2]],
    *[(f"adjust_{name}", factor) for name in ("brightness", "contrast") for factor in (0.4, 1.7)],
    *[(f"adjust_{name}", factor) for name in ("saturation", "sharpness") for factor in (0.4, 1.7)],
    *[("adjust_hue", turn) for turn in (-0.3, 0.1)],
    ("adjust_gamma", 0.7, 0.9),
    *[("rgb_to_grayscale", channels) for channels in (1, 3)],
    *[(name,) for name in ("invert", "autocontrast", "equalize")],
    ("posterize", 3),
    ("solarize", 0.6),
    ("gaussian_blur", [3, 5], [0.5, 1.5]),
    ("gaussian_blur", 5),
]


def pixels(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def called(T, image, name, *args):
    args = [T.InterpolationMode[x] if isinstance(x, str) and x in MODES else x for x in args]
    return getattr(T.functional, name)(image, *args)


@pytest.mark.parametrize("call", CALLS, ids=str)
@pytest.mark.parametrize("kind", ["image", "bytes", "floats"])
@pytest.mark.parametrize("shape", [(31, 45, 3), (40, 26, 3)], ids=str)
def test_a_function_gives_the_same_pixels(call, kind, shape):
    data = pixels(shape if kind == "image" else (2, 3, *shape[:2]))
    if kind == "floats":
        if call[0] in ("equalize", "posterize"):
            pytest.skip("torchvision takes only bytes")
        data = data / np.float32(255)
    inputs = (
        [Image.fromarray(data)] * 2 if kind == "image" else [lz.tensor(data), torch.tensor(data)]
    )
    got = np.asarray(called(ours, inputs[0], *call))
    if kind == "image" and call[0] == "pad" and call[3] == "edge":
        # To crop an image, torchvision gives Pillow NumPy's integers, which Pillow 13 refuses.
        planes = called(theirs, torch.tensor(np.atleast_3d(data)).permute(2, 0, 1), *call)
        expected = planes.permute(1, 2, 0).squeeze(2).numpy()
    else:
        expected = np.asarray(called(theirs, inputs[1], *call))
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    errors = np.abs(got.astype(float) - expected)
    # Rounding may move a level by one, or pick the other pixel where a warp falls between two.
    assert np.mean(errors > (2e-5 if kind == "floats" else 0)) < (
        0.005 if kind != "bytes" else 0.05
    )
    if not (call[0] in ("rotate", "affine", "perspective") and "NEAREST" in call):
        assert errors.max() <= (2e-5 if kind == "floats" else 1)


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_a_function_has_the_same_gradient(call):
    if call[0] in ("equalize", "posterize", "solarize", "autocontrast", "adjust_hue"):
        pytest.skip("has no gradient here")
    data, grads = (pixels((3, 20, 26)) + np.float32(0.5)) / 256, []
    for library, T in ((lz, ours), (torch, theirs)):
        x = library.tensor(data, requires_grad=True)
        called(T, x, *call).square().sum().backward()
        grads.append(x.grad.numpy())
    assert np.mean(np.abs(grads[0] - grads[1]) > 1e-4) < 0.005


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGBA", "CMYK", "HSV", "I", "I;16", "F"])
@pytest.mark.parametrize(
    "steps",
    [
        lambda T: [T.ToTensor()],
        lambda T: [T.PILToTensor()],
        lambda T: [
            T.Resize(9, Image.NEAREST),
            T.Pad(2, 1),
            T.RandomHorizontalFlip(1),
            T.ToTensor(),
        ],
        lambda T: [T.RandomRotation((20, 20)), T.CenterCrop(50), T.ToTensor()],
    ],
)
def test_every_mode_keeps_its_channels_and_values(mode, steps):
    image = Image.fromarray(pixels((13, 17, 3)))
    image = (image.convert("I") if mode == "I;16" else image).convert(mode)
    got, expected = (T.Compose(steps(T))(image).numpy() for T in (ours, theirs))
    assert_allclose(got, expected.astype(bool) if got.dtype == bool else expected)
    assert got.dtype == expected.dtype or mode == "I;16"


def test_conversions():
    data = pixels((3, 5, 7))
    for x in (data, data / np.float32(255), data[:1], data[0]):
        got, expected = ours.ToPILImage()(lz.tensor(x)), theirs.ToPILImage()(torch.tensor(x))
        assert got == expected
        for name in ("uint8", "int16", "float32", "float64"):
            got = ours.ConvertImageDtype(getattr(lz, name))(lz.tensor(x))
            expected = theirs.ConvertImageDtype(getattr(torch, name))(torch.tensor(x))
            assert_allclose(got.numpy(), expected.numpy(), 1e-6, strict=True)
    image = Image.fromarray(pixels((9, 8, 3)))
    assert ours.TenCrop(4)(image) == theirs.TenCrop(4)(image)


@pytest.mark.parametrize(
    "name", [x for x in ours.__all__ if not x.endswith(("Mode", "Policy", "Transform"))]
)
def test_the_same_arguments_and_defaults(name):
    def arguments(kind):
        found = inspect.signature(kind.__init__).parameters.values()
        wanted = [x for x in found if x.name not in ("labels_getter", "args", "kwargs")]
        return [(x.name, getattr(x.default, "value", x.default)) for x in wanted]

    assert arguments(getattr(ours, name)) == arguments(getattr(theirs, name, getattr(v2, name)))


RANDOM = {
    "crop": lambda T: T.RandomCrop((30, 14), 3, pad_if_needed=True),
    "resized crop": lambda T: T.RandomResizedCrop(8),
    "affine": lambda T: T.RandomAffine(40, (0.3, 0.1), (0.7, 1.2), (-10, 30, 0, 20)),
    "perspective": lambda T: T.RandomPerspective(0.6, 0.7),
    "jitter": lambda T: T.ColorJitter(0.4, 0.4, (0.1, 1), 0.2),
    "blur": lambda T: T.GaussianBlur(5),
    "erasing": lambda T: T.Compose([T.PILToTensor(), T.RandomErasing(0.8, value=200)]),
    "rand": lambda T: T.RandAugment(2, 20),
    "trivial": lambda T: T.TrivialAugmentWide(),
    "auto": lambda T: T.AutoAugment(T.AutoAugmentPolicy.CIFAR10),
}


@pytest.mark.parametrize("case", RANDOM)
def test_random_results_are_spread_alike(case):
    """The mean of each pixel, and of its square, agree to within five standard errors."""
    torch.manual_seed(0)
    ramp = np.arange(20, dtype=np.uint8)[:, None] * np.uint8([10, 4, 0])
    image, count = Image.fromarray(ramp + pixels((16, 20, 3)) // 5), 1500
    got, expected = (
        np.array([np.asarray(transform(image)) for _ in range(count)], float)
        for transform in map(RANDOM[case], (ours, theirs))
    )
    for a, b in ((got, expected), (got**2, expected**2)):
        assert (abs(a.mean(0) - b.mean(0)) <= 5 * np.sqrt((a.var(0) + b.var(0)) / count)).all()


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_batches_are_mixed_alike(name):
    torch.manual_seed(0)
    images, labels = np.arange(3, dtype=np.float32).repeat(48).reshape(3, 1, 6, 8), [2, 0, 1]
    means = []
    for library, T in ((lz, ours), (torch, v2)):
        mix = getattr(T, name)(alpha=0.7, num_classes=4)
        mixed = [mix(library.tensor(images), library.tensor(labels)) for _ in range(600)]
        means.append([np.mean([x.numpy() for x in part], 0) for part in zip(*mixed, strict=True)])
    assert_allclose(means[0][0], means[1][0], atol=0.2)
    assert_allclose(means[0][1], means[1][1], atol=0.06)

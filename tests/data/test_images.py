"""Reading photos and folders of them, and transforming them."""

import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lazulite as lz
from lazulite.data import DataLoader, ImageFolder, images, read_image
from lazulite.data import transforms as T
from lazulite.data.transforms.converting import for_batches

pytestmark = pytest.mark.usefixtures("interpreter")

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PHOTO = Image.fromarray(PIXELS)
INDEXED = Image.frombytes("P", PHOTO.size, bytes(range(48)))
INDEXED.putpalette(PIXELS.tobytes())
GREY = PIXELS[..., :1].repeat(3, 2)
PLANES = PIXELS.transpose(2, 0, 1).astype(np.float32) / 255


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    file.seek(0)
    return file


@pytest.mark.parametrize(
    ("image", "format", "expected"),
    [
        (PHOTO.convert("CMYK"), "TIFF", PIXELS),
        (PHOTO.convert("RGBA"), "PNG", PIXELS),
        (INDEXED, "GIF", PIXELS),
        (Image.fromarray(GREY[..., 0]), "PNG", GREY),
        (Image.fromarray(GREY[..., 0]).convert("LA"), "PNG", GREY),
        (Image.fromarray(GREY[..., 0] > 99), "PNG", (GREY > 99) * 255),
        (Image.new("RGBA", (1, 1), (0, 255, 0, 51)), "PNG", [[[204, 255, 204]]]),
        (Image.new("RGB", (1, 1), "red").convert("CMYK"), "JPEG", [[[255, 0, 0]]]),
    ],
)
def test_every_mode_becomes_rgb(image, format, expected):
    assert_array_equal(read_image(saved(image, format)), expected)
    assert_array_equal(read_image(image), expected)


LEVELS = np.random.default_rng(0).integers(0, 4096, (6, 8, 3)).astype(np.uint16)
ONE_BAND = LEVELS[..., [0, 0, 0]]


def png(levels):
    """Pillow cannot write several 16-bit channels."""
    height, width, channels = levels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff(levels, order, deflated=False):
    data = levels.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflated else data
    tags = {256: 8, 257: 6, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 8, 277: 3}
    entries = [struct.pack(f"{order}HHII", tag, 4, 1, x) for tag, x in tags.items()]
    entries.append(struct.pack(f"{order}HHII", 279, 4, 1, len(data)))
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return header + data + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


OPAQUE = np.full((6, 8, 1), 65535, np.uint16)
DEEP = {
    "grey.png": (saved(Image.fromarray(LEVELS[..., 0]), "PNG").read(), ONE_BAND),
    "grey.pgm": (saved(Image.fromarray(LEVELS[..., 0]), "PPM").read(), ONE_BAND),
    "grey.tif": (saved(Image.fromarray(LEVELS[..., 0].astype(">u2")), "TIFF").read(), ONE_BAND),
    "float.tif": (
        saved(Image.fromarray(LEVELS[..., 0] / np.float32(65535)), "TIFF").read(),
        ONE_BAND,
    ),
    "alpha.png": (png(np.dstack([LEVELS[..., 0], OPAQUE])), ONE_BAND),
    "colour.png": (png(LEVELS), LEVELS),
    "clear.png": (png(np.dstack([LEVELS, 0 * OPAQUE])), OPAQUE.repeat(3, 2)),
    "colour.ppm": (b"P6 8 6 65535\n" + LEVELS.astype(">u2").tobytes(), LEVELS),
    "little.tif": (tiff(LEVELS, "<"), LEVELS),
    "big.tif": (tiff(LEVELS, ">"), LEVELS),
    "deflated.tif": (tiff(LEVELS, ">", deflated=True), LEVELS),
}


@pytest.mark.parametrize("name", DEEP)
def test_a_16_bit_file_keeps_every_level(name, tmp_path):
    contents, levels = DEEP[name]
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans" / name).write_bytes(contents)
    expected = (levels / np.float32(65535)).transpose(2, 0, 1)
    found = ImageFolder(tmp_path, T.ToTensor())[0][0].numpy()
    assert_allclose(found, expected, atol=1e-7, strict=True)


@pytest.mark.parametrize(
    "transform",
    [
        *(T.Resize(11), T.RandomResizedCrop(4), T.RandomCrop(5, 2, fill=255), T.CenterCrop(9)),
        *(T.RandomRotation(30), T.RandomAffine(20, fill=128), T.RandomVerticalFlip(1)),
        *(T.ColorJitter(0.3, 0.3, 0.3), T.Grayscale(), T.Grayscale(3), T.GaussianBlur(3)),
        *(T.RandomSolarize(127.5, 1), T.RandomAutocontrast(1), T.RandomAdjustSharpness(2, 1)),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_a_16_bit_image_is_transformed_as_an_8_bit_one_is(transform):
    results = []
    for image in (read_image(io.BytesIO(png(PIXELS * np.uint16(257)))), PHOTO):
        lz.manual_seed(0)
        results.append(T.ToTensor()(transform(image)).numpy())
    assert_allclose(*results, atol=3 / 255, strict=True)


def test_a_mask_keeps_its_values():
    ids = np.arange(20, dtype=np.uint8).reshape(4, 5) % 4
    palette = Image.fromarray(ids).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 128])
    depth = ids * np.uint16(20_000)
    cases = [
        (palette, ids / 255),
        (Image.fromarray(ids > 1), ids > 1),
        (Image.fromarray(depth), depth),
    ]
    for image, expected in cases:
        padded = T.Compose([T.Pad(1, padding_mode="edge"), T.ToTensor()])(image)
        assert_allclose(padded.numpy(), np.pad(expected, 1, "edge")[None])
    large = lz.arange(12).reshape(1, 1, 12) + 2**40
    assert (T.Resize((1, 4), "nearest")(large) - 2**40).tolist() == [[[0, 3, 6, 9]]]


def test_seeding_in_a_sample_transforms_an_image_and_its_mask_alike():
    class Pairs:
        def __len__(self):
            return 12

        def __getitem__(self, index):
            seed, state, crops = lz.randint(2**30, ()).item(), lz.get_rng_state(), []
            for restore in [lambda: lz.manual_seed(seed), lambda: lz.set_rng_state(state)] * 2:
                restore()
                crops.append(T.ToTensor()(T.RandomCrop(2)(PHOTO)))
            return crops

    for workers in (0, 2):
        ((first, second, *again),) = DataLoader(Pairs(), 12, num_workers=workers)
        assert [x.tolist() for x in again] == [first.tolist(), second.tolist()]
        assert len(np.unique(first.numpy(), axis=0)) > 4


@pytest.mark.parametrize("kind", [T.MixUp, T.CutMix])
def test_a_mixed_target_gives_each_images_share(kind, engine):
    images, labels = lz.eye(3)[..., None, None].expand(3, 3, 6, 8), lz.arange(3)
    for _ in range(5):
        mixed, targets = kind(num_classes=3)(images, labels)
        assert_allclose(mixed.mean((2, 3)).numpy(), targets.numpy(), atol=1e-6)
    with pytest.raises(IndexError, match="label 3 is not a class"):
        kind(num_classes=3)(images, labels + 1)[1].numpy()


@pytest.mark.parametrize("policy", [T.RandAugment(), T.TrivialAugmentWide(), T.AutoAugment()])
def test_a_policy_keeps_the_kind_and_size_of_any_image(policy):
    for image in (
        PHOTO,
        read_image(io.BytesIO(png(LEVELS))),
        T.ToImage()(PHOTO),
        lz.tensor(PLANES),
    ):
        for _ in range(30):
            result = policy(image)
            assert isinstance(result, type(image))
            assert np.asarray(result).shape == np.asarray(image).shape
            assert np.asarray(result).dtype == np.asarray(image).dtype


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("tag", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_turned_photo_comes_upright(format, tag, turns):
    upright = GREY[:2, :3].repeat(16, 0).repeat(16, 1)
    exif = Image.Exif()
    exif[0x0112] = tag
    file = saved(Image.fromarray(np.rot90(upright, turns)), format, exif=exif, lossless=True)
    assert_allclose(np.asarray(read_image(file), int), upright, atol=3)


@pytest.fixture
def folder(tmp_path):
    for name in ["cat/a.JPG", "cat/deep/b.png", "dog/c.jpeg", "ant/d.bmp"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PHOTO.save(tmp_path / name)
    clutter = [".DS_Store", "cat/._a.JPG", "cat/notes.txt", ".ipynb_checkpoints/x.jpg"]
    for name in [*clutter, "dog/.ipynb_checkpoints/c.jpg", "__MACOSX/cat/a.jpg", "cover.jpg"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"clutter")
    (tmp_path / "cat/deep/up").symlink_to(tmp_path / "cat")
    return tmp_path


def test_images_are_found_and_clutter_is_skipped(folder):
    data = ImageFolder(folder, T.ToTensor(), lambda y: y + 10)
    assert (data.classes, data.targets) == (["ant", "cat", "dog"], [0, 1, 1, 2])
    ((x, y),) = DataLoader(data, 4)
    assert y.tolist() == [10, 11, 11, 12]
    assert_array_equal(x[2].numpy(), PLANES, strict=True)


def test_a_folder_that_lacks_a_class_keeps_the_numbers(folder):
    assert ImageFolder(folder, classes=["ant", "bee", "cat", "dog"]).targets == [0, 2, 2, 3]
    with pytest.raises(ValueError, match="'dog', which is not among"):
        ImageFolder(folder, classes=["ant", "cat"])
    with pytest.raises(FileNotFoundError, match="no folders of images"):
        ImageFolder(folder / "dog")


@pytest.mark.parametrize("kept", [0, 20, -30])
def test_a_corrupt_image_is_named(folder, kept):
    path = folder / "dog/c.jpeg"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="c.jpeg: "):
        list(DataLoader(ImageFolder(folder, T.ToTensor()), num_workers=2))


def test_an_oversized_image_is_refused(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 47)
    with pytest.raises(ValueError, match="limit of 47 pixels"):
        read_image(saved(PHOTO, "PNG"))


def test_augmentation_is_the_same_for_any_number_of_workers(folder):
    steps = [T.RandomResizedCrop(5), T.RandomCrop(4, 1), T.RandomHorizontalFlip(), T.ToTensor()]
    data = ImageFolder(folder, T.Compose(steps))

    def two_passes(workers, **options):
        lz.manual_seed(0)
        loader = DataLoader(data, num_workers=workers, **options)
        return [x.numpy().tobytes() for _ in range(2) for x, _ in loader]

    assert two_passes(0) == two_passes(3)
    assert two_passes(0) == two_passes(2, multiprocessing_context="spawn", persistent_workers=True)
    assert len(set(two_passes(2))) == 8


@pytest.mark.parametrize("dtype", [lz.float32, lz.float64, lz.float16, lz.bfloat16])
@pytest.mark.parametrize("after", [[], [T.Normalize(0.5, 0.5)]])
def test_bytes_are_scaled_to_the_default_type(dtype, after):
    transform = T.Compose([T.ToTensor(), *after])
    expected = PIXELS.transpose(2, 0, 1) / 255
    expected = 2 * expected - 1 if after else expected
    lz.set_default_dtype(dtype)
    try:
        found = [transform(PHOTO), for_batches(transform)(T.PILToTensor()(PHOTO)[None])[0]]
        assert transform(PHOTO.convert("1")).dtype is dtype
    finally:
        lz.set_default_dtype(lz.float32)
    for x in found:
        assert x.dtype is dtype
        assert_allclose(x.double().numpy(), expected, rtol=0, atol=2 * lz.finfo(dtype).eps)


def test_normalizing(engine):
    mean, std = np.float32([0.1, 0.2, 0.3]), np.float32([2, 3, 4])
    expected = (PLANES - mean[:, None, None]) / std[:, None, None]
    normalize = T.Normalize(mean, std)
    assert_array_equal(T.Compose([T.ToTensor(), normalize])(PHOTO).numpy(), expected, strict=True)
    assert_allclose(normalize(lz.tensor(PLANES[None])).numpy()[0], expected, atol=1e-6)
    floats = np.ones((2, 2), np.float32)
    assert T.Compose([T.ToTensor(), T.Normalize(3, 2)])(floats).tolist() == [[[-1, -1]] * 2]
    assert floats.min() == 1


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (T.CenterCrop((2, 4)), PIXELS[2:4, 2:6]),
        (T.CenterCrop((9, 8)), np.pad(PIXELS, [(1, 2), (0, 0), (0, 0)])),
        (T.RandomHorizontalFlip(1), PIXELS[:, ::-1]),
        (T.RandomVerticalFlip(1), PIXELS[::-1]),
        (T.RandomVerticalFlip(0), PIXELS),
        (T.Resize(12, "nearest"), PIXELS.repeat(2, 0).repeat(2, 1)),
        (T.Resize((6, 16), "nearest"), PIXELS.repeat(2, 1)),
        (T.RandomCrop((8, 10), 1), np.pad(PIXELS, [(1, 1), (1, 1), (0, 0)])),
        (
            T.RandomCrop((8, 10), 1, padding_mode="reflect"),
            np.pad(PIXELS, [(1, 1), (1, 1), (0, 0)], "reflect"),
        ),
        (T.RandomResizedCrop(6, scale=(2, 3), ratio=(1, 1)), PIXELS[:, 1:7]),
    ],
)
def test_images_and_tensors_are_moved_alike(transform, expected):
    assert_array_equal(transform(PHOTO), expected)
    assert_array_equal(transform(lz.tensor(PLANES)), T.ToTensor()(expected), strict=True)


def test_random_choices_are_even():
    image = Image.fromarray(np.arange(9, dtype=np.uint8).reshape(3, 3))
    corners = [T.RandomCrop(2)(image).getpixel((0, 0)) for _ in range(800)]
    assert_allclose(np.bincount(corners), [200, 200, 0, 200, 200], rtol=0.2)
    flips = [T.RandomHorizontalFlip(0.25)(image) is not image for _ in range(800)]
    assert sum(flips) == pytest.approx(200, rel=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.Normalize(0, 1)(PHOTO), r"put `ToTensor\(\)` before it"),
        (lambda: T.Normalize([0, 0], 1)(lz.tensor(PLANES)), "2 means"),
        (lambda: T.Normalize(0, [1, 0]), "cannot divide"),
        (lambda: T.RandomCrop(7)(PHOTO), r"cannot take \(7, 7\) from an image of \(6, 8\)"),
        (lambda: T.Resize(4, "cubic")(PHOTO), "interpolation must be"),
        (lambda: T.CenterCrop((1, 2, 3))(PHOTO), "a size must be"),
        (lambda: T.ToTensor()("cat.jpg"), "needs an image"),
        (lambda: next(iter(DataLoader([PHOTO]))), r"use `ToTensor\(\)`"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError, lz.ShapeError, lz.DTypeError), match=message):
        call()


def test_heic_photos_are_read_upright_or_ask_for_their_extra(tmp_path, monkeypatch):
    upright = Image.linear_gradient("L").resize((64, 96)).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "cat").mkdir()
    sideways = pillow_heif.from_pillow(upright.transpose(Image.Transpose.ROTATE_90))
    sideways.save(tmp_path / "cat/IMG_1.HEIC", exif=exif.tobytes())
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        with pytest.raises(ImportError, match=r"lazulite\[heif\]"):
            ImageFolder(tmp_path)[0]
    assert_allclose(np.asarray(ImageFolder(tmp_path)[0][0], int), upright, atol=8)

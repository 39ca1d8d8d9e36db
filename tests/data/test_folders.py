"""Folders as people really have them."""

import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image
from support import image_folder
from torchvision import transforms

from bench.data import folders
from bench.data.source import DataSettings
from bench.errors import UsageError


def load(root, source="folder", **settings):
    return folders.from_folder(DataSettings(source, root=str(root), **settings))


@pytest.fixture
def root(tmp_path):
    return image_folder(tmp_path / "data")


def pixels_of(root, name, **settings):
    test = load(root, **settings).test
    return test.read(np.array([test.ids.index(f"cat/{name}")]))[0]


def palette():
    picture = Image.new("P", (32, 32), 1)
    picture.putpalette([0, 0, 0, 10, 120, 230])
    return picture


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("upper.PNG", Image.new("RGB", (32, 32), (10, 120, 230)), (10, 120, 230)),
        ("upper.JPEG", Image.new("RGB", (32, 32), (10, 120, 230)), (10, 120, 230)),
        ("grey.png", Image.new("L", (32, 32), 77), (77, 77, 77)),
        ("bilevel.png", Image.new("1", (32, 32), 1), (255, 255, 255)),
        ("opaque.png", Image.new("RGBA", (32, 32), (10, 120, 230, 255)), (10, 120, 230)),
        ("clear.png", Image.new("RGBA", (32, 32), (10, 120, 230, 0)), (255, 255, 255)),
        ("palette.png", palette(), (10, 120, 230)),
        ("cmyk.jpg", Image.new("CMYK", (32, 32), (245, 135, 25, 0)), (10, 120, 230)),
        ("deep.png", Image.fromarray(np.full((32, 32), 77 * 257, np.uint16)), (77, 77, 77)),
        ("deep.tiff", Image.fromarray(np.full((32, 32), 200 * 257, np.uint16)), (200, 200, 200)),
        ("other size.png", Image.new("RGB", (50, 37), (10, 120, 230)), (10, 120, 230)),
        ("é à.webp", Image.new("RGB", (32, 32), (10, 120, 230)), (10, 120, 230)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_file_gives_the_right_pixels(root, name, picture, expected):
    picture.save(root / "val" / "cat" / name)
    np.testing.assert_allclose(
        pixels_of(root, name), np.broadcast_to(np.reshape(expected, (3, 1, 1)), (3, 32, 32)), atol=2
    )


def test_a_photograph_is_turned_as_its_exif_says(root):
    upright = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(root / "val" / "cat" / "turned.png", exif=exif)
    np.testing.assert_array_equal(pixels_of(root, "turned.png"), upright.transpose(2, 0, 1))


@pytest.mark.parametrize("size", [(500, 375), (333, 480), (256, 256)])
def test_large_images_are_cropped_as_torchvision_does(root, size):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))
    picture.save(root / "val" / "cat" / "large.png")
    expected = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()])(
        picture
    )
    np.testing.assert_array_equal(pixels_of(root, "large.png", size=224), expected)


def test_litter_and_a_move_change_nothing(root, tmp_path):
    before = load(root)
    moved = shutil.copytree(root, tmp_path / "elsewhere")
    for name in (
        ".DS_Store",
        "val/.DS_Store",
        "val/cat/._0.png",
        "val/cat/Thumbs.db",
        "train/.ipynb_checkpoints/a.png",
        "val/cat/.ipynb_checkpoints/0-checkpoint.png",
        "val/notes.txt",
    ):
        (moved / name).parent.mkdir(exist_ok=True)
        (moved / name).write_bytes(b"litter")
    (moved / "val").rename(moved / "Test")
    after = load(moved)
    assert (after.classes, after.test_identity, after.train_identity) == (
        ["cat", "dog"],
        before.test_identity,
        before.train_identity,
    )
    Image.new("RGB", (32, 32)).save(moved / "Test" / "cat" / "0.png")
    assert load(moved).test_identity != before.test_identity


def test_a_class_without_test_images_shifts_no_label(tmp_path):
    root = image_folder(tmp_path, ("ant", "crème brûlée", "zebra"))
    shutil.rmtree(root / "val" / "ant")
    (root / "val" / "crème brûlée").rename(root / "val" / unicodedata.normalize("NFD", "crème brûlée"))
    data = load(root)
    assert data.classes == ["ant", "crème brûlée", "zebra"]
    assert (set(data.train.labels), set(data.test.labels)) == ({0, 1, 2}, {1, 2})


@pytest.mark.parametrize("name", ["Cat", "cats", "cat "])
def test_a_test_class_that_training_lacks_is_refused(root, name):
    (root / "val" / "cat").rename(root / "val" / name)
    with pytest.raises(UsageError, match=f"class '{name}', but no training images; did you mean 'cat'"):
        load(root)


@pytest.mark.parametrize(("ending", "kind"), [("png", np.uint16), ("tiff", np.uint16), ("tiff", np.int32)])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_a_deep_image_that_uses_few_bits_is_refused_until_they_are_named(root, ending, kind, bits):
    levels = np.tile(np.linspace(0, 1, 32), (32, 1))
    Image.fromarray((levels * (2**bits - 1)).round().astype(kind)).save(root / "val" / "cat" / f"deep.{ending}")
    with pytest.raises(UsageError, match=rf"deep\.{ending} .*dataset\.bits={bits},"):
        pixels_of(root, f"deep.{ending}")
    np.testing.assert_allclose(pixels_of(root, f"deep.{ending}", bits=bits)[0], 255 * levels, atol=1)
    assert load(root, bits=bits).test_identity != load(root, bits=16).test_identity
    with pytest.raises(UsageError, match=r"dataset\.bits"):
        pixels_of(root, f"deep.{ending}", bits=7)


@pytest.mark.parametrize("name", ["0.heic", "0.npy", "0", "0.png.bak"])
def test_a_class_in_a_format_that_is_not_read_is_refused_by_name(root, name):
    shutil.rmtree(root / "val" / "dog")
    (root / "val" / "dog").mkdir()
    shutil.copy(root / "val" / "cat" / "0.png", root / "val" / "dog" / name)
    with pytest.raises(UsageError, match=f"dog/{name} is in no format that is read"):
        load(root)


def test_the_fingerprint_sees_two_files_of_one_size_change_places(tmp_path):
    random = np.random.default_rng(0)
    for file in (tmp_path / "val" / name / f"{number:02d}.bmp" for name in "ab" for number in range(20)):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (32, 32, 3), dtype=np.uint8)).save(file)
    before, (first, second) = load(tmp_path).test_identity, tmp_path.glob("val/*/07.bmp")
    contents = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(contents)
    assert load(tmp_path).test_identity != before


@pytest.mark.parametrize("keep", [0, 10, 200])
def test_a_corrupt_file_is_named(root, keep):
    file = root / "train" / "dog" / "3.png"
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(UsageError, match=r"dog/3\.png"):
        load(root).train.read(np.arange(24))


@pytest.mark.parametrize(("side", "decodes"), [(32, 4), (224, 8)])
def test_small_images_are_decoded_once_and_large_ones_are_not_kept(root, monkeypatch, side, decodes):
    train, calls, decode = load(root, size=side).train, [], folders.decode
    monkeypatch.setattr(folders, "decode", lambda *arguments: (calls.append(1), decode(*arguments))[1])
    train.read(np.arange(4))
    train.read(np.arange(4))
    assert len(calls) == decodes


def test_the_ladder_follows_the_resolution_and_is_never_borrowed_in_silence(cli, tmp_path):
    run = ["run", "dataset=folder", "rows=none", "columns=l2", "dry_run=true"]
    assert "32×32 px and uses the cifar10 ladders" in cli(*run, f"dataset.root={image_folder(tmp_path / 'a')}")
    odd = f"dataset.root={image_folder(tmp_path / 'b', size=(48, 40))}"
    with pytest.raises(UsageError, match="no ladder for 48×40 px"):
        cli(*run, odd)
    assert "imagenet100 ladders" in cli(*run, odd, "dataset.size=224")
    assert "dataset.ladders says so" in cli(*run, odd, "dataset.ladders=cifar10")
    assert "ε = 50, 60" in cli(*run, odd, "distortions.l2.ladder=[50,60]")


def test_imagenet100_is_every_tenth_class(tmp_path):
    names = [f"n{number:08d}" for number in range(1000)]
    data = load(image_folder(tmp_path, names, (4, 4), [("val", 1)]), "imagenet100", size=224)
    assert data.classes == names[::10] and data.test.labels.tolist() == list(range(100)) and data.benchmark == ""


def test_real_photographs_are_recognised_as_imagenet100s_classes(imagenet_sample):
    data = load(imagenet_sample)
    assert data.has_imagenet100_classes and data.train is None and data.ladders == "imagenet100"
    assert data.test.read(np.arange(100)).shape == (100, 3, 224, 224)

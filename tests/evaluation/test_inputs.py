"""What `bench.evaluate` takes, and what it refuses."""

import copy

import numpy as np
import pytest
import torch
from support import FOR_GREY, ladder
from torch import nn

import bench


def problem(shape=(3, 8, 8), count=6, classes=3):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(shape[0], 4, 3), nn.Tanh(), nn.Flatten(), nn.LazyLinear(classes))
    images = torch.rand(count, *shape)
    model(images)
    model[3].bias.data -= model(torch.rand(64, *shape)).mean(0).detach()
    return model, images, model(images).argmax(1)


@pytest.mark.parametrize(
    ("shape", "count", "classes"), [((3, 8, 8), 6, 2), ((3, 8, 8), 1, 3), ((1, 9, 14), 6, 3)], ids=str
)
def test_two_classes_one_image_and_grey_oblong_images(shape, count, classes):
    result = bench.evaluate(*problem(shape, count, classes), "linf", [0, 128])
    assert result.survived.dtype == bool and result.survived.tolist() == [[True, False]] * count
    assert result.accuracy.tolist() == [100, 0] and result.flags == []


@pytest.mark.parametrize("protocol", ["standard", "thorough", "random"])
def test_no_image_classified_correctly(protocol):
    model, images, labels = problem()
    assert bench.evaluate(model, images, (labels + 1) % 3, "fog", [1, 2], protocol).accuracy.tolist() == [0, 0]


def test_lists_and_numpy_values_give_the_same_as_tensors():
    model, images, labels = problem(count=20)
    expected = bench.evaluate(model, images, labels, "linf", [1.0, 4.0, 16.0])
    assert len(set(expected.accuracy)) == 3
    for sizes in ([16, 1, 4], np.array([16, 1, 4]), (np.float32(16), np.int64(1), 4.0), torch.tensor([16, 1, 4])):
        result = bench.evaluate(model, images.double().numpy(), labels.tolist(), "linf", sizes)
        assert (result.survived == expected.survived[:, [2, 0, 1]]).all() and result.epsilons.tolist() == [16, 1, 4]
    for size in (4, 4.0, np.float64(4), np.array(4), [4, 4]):
        result = bench.evaluate(model, images, labels.numpy().astype(np.uint8), "linf", size)
        assert (result.survived == expected.survived[:, [1]]).all()


def test_rounding_beyond_the_range_and_other_precisions_are_accepted():
    model, images, labels = problem()
    images[0, 0, 0, :2] = torch.tensor([-1e-6, 1 + 1e-6])
    labels = model(images).argmax(1)
    double = copy.deepcopy(model).double()
    assert bench.evaluate(double, images, labels, "l2", 0).accuracy == [100]
    assert double[0].weight.dtype == torch.float64


def refusals():
    model, images, labels = problem()
    return [
        ({"images": (images - 0.5) / 0.25}, "normalised"),
        ({"images": images * 255}, "divide by 255"),
        ({"images": (images * 255).byte()}, "divide by 255"),
        ({"images": images.permute(0, 2, 3, 1)}, "channels last"),
        ({"images": images[0]}, "N×C×H×W"),
        ({"images": images[:0], "labels": []}, "no images"),
        ({"images": images * torch.nan}, "NaN"),
        ({"labels": labels + 3}, "beyond the model's 3 classes"),
        ({"labels": labels - 5}, "counted from 0"),
        ({"labels": labels[1:]}, "one class number per image"),
        ({"model": lambda x: model(x) * torch.nan}, "returns NaN"),
        ({"model": nn.Sequential(model, nn.BatchNorm1d(3, track_running_stats=False))}, "rest of its batch"),
        ({"model": lambda x: {"scores": model(x)}}, "a dict with the keys scores"),
        ({"model": lambda x: model(x)[:, :1]}, "two classes or more"),
        ({"epsilons": 8 / 255}, "write 8.*allow_tiny"),
        ({"epsilons": [4, -8]}, "-8 is negative"),
        ({"epsilons": [np.nan]}, "nan"),
        ({"epsilons": []}, "from 1 to"),
        ({"attack": "fogg"}, "did you mean 'fog'"),
        ({"protocol": "thorugh"}, "did you mean 'thorough'"),
        ({"protocol": "ua2023"}, "ImageNet-UA distortions only"),
    ]


@pytest.mark.parametrize(("change", "cause"), refusals(), ids=lambda value: value if isinstance(value, str) else "")
def test_bad_input_is_refused_with_its_cause(change, cause):
    model, images, labels = problem()
    with pytest.raises(ValueError, match=cause):
        bench.evaluate(**{"model": model, "images": images, "labels": labels, "attack": "linf", "epsilons": 8} | change)


def test_a_tiny_size_on_purpose():
    assert bench.evaluate(*problem(), bench.distortion("linf", allow_tiny=True), 1e-4).accuracy == [100]


@pytest.mark.parametrize("name", FOR_GREY)
def test_every_distortion_attacks_grey_oblong_images(name):
    model, images, labels = problem((1, 18, 27), count=12)
    result = bench.evaluate(model, images, labels, name, ladder(name)[-1], training_steps=0)
    assert result.accuracy[0] < 50 and result.flags == []

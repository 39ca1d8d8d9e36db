"""Real models and data loaders, as their owners have them."""

import copy
from collections import OrderedDict
from types import SimpleNamespace

import pytest
import torch
from defences import Defended, NoBackward
from PIL import Image
from torch import nn
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import bench
from bench.models import as_given

SIZES = [4, 16]
pytestmark = pytest.mark.filterwarnings("ignore:running without", "ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def data(fashion):
    return fashion[0][:40], fashion[1][:40]


@pytest.fixture(scope="module")
def plain(robust_model, data):
    return bench.evaluate(robust_model, *data, "linf", SIZES, training_steps=0)


class ImageClassifierOutput(OrderedDict):
    def __getitem__(self, key):
        return list(self.values())[key] if isinstance(key, int) else super().__getitem__(key)


def wrapped(function):
    return lambda model, images: Defended(function, copy.deepcopy(model))


def in_half(dtype):
    return lambda model, images: Defended(lambda net, x: net(x.to(dtype)), copy.deepcopy(model).to(dtype))


def exported(**options):
    return lambda model, images: torch.export.export(model, (images[:6].clone(),), **options)


FORMS = {
    "Hugging Face": wrapped(lambda net, x: ImageClassifierOutput(loss=None, logits=net(x))),
    "an object": wrapped(lambda net, x: SimpleNamespace(logits=net(x))),
    "a dict": wrapped(lambda net, x: {"features": x, "logits": net(x)}),
    "a tuple": wrapped(lambda net, x: (net(x), None)),
    "autocast": wrapped(lambda net, x: torch.autocast("cpu", torch.bfloat16)(net)(x)),
    "rounds to half": wrapped(lambda net, x: net(x.half().float())),
    "float16": in_half(torch.float16),
    "bfloat16": in_half(torch.bfloat16),
    "frozen": lambda model, images: freeze(trace(model, images[:2])),
    "exported": exported(),
    "exported, as a module": lambda *given: exported()(*given).module(),
    "exported, for batches up to 16": exported(dynamic_shapes=[{0: torch.export.Dim("batch", max=16)}]),
    "exported, inside a module": lambda *given: nn.Sequential(
        exported(dynamic_shapes=[{0: torch.export.Dim("batch")}])(*given).module()
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_model_scores_the_same_in_any_form(form, robust_model, data, plain):
    result = bench.evaluate(FORMS[form](robust_model, data[0]), *data, "linf", SIZES, training_steps=0)
    assert abs(result.survived.sum(0) - plain.survived.sum(0)).max() <= 1 and result.flags == []


def test_a_model_on_another_device_runs_there_and_the_search_on_the_cpu(robust_model, data, plain, monkeypatch):
    monkeypatch.setattr(as_given, "OWN_DEVICES", ())
    assert (bench.evaluate(robust_model, *data, "linf", SIZES, training_steps=0).survived == plain.survived).all()


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple's MPS device")
def test_mps(robust_model, data, plain):
    model, images = copy.deepcopy(robust_model).to("mps"), data[0].to("mps")
    result = bench.evaluate(model, images, data[1], "linf", SIZES, training_steps=0)
    assert abs(result.survived.sum(0) - plain.survived.sum(0)).max() <= 1


def test_a_step_without_a_backward_pass_deep_inside_is_named_with_its_fix(data):
    first, last = nn.Linear(1024, 7), nn.Linear(7, 10)
    last.requires_grad_(False)
    with pytest.raises(ValueError, match=r"^the model cannot be differentiated: .*backward.*detach\(\)$"):
        bench.evaluate(lambda x: last(NoBackward.apply(first(x.flatten(1)))), *data, "linf", 8)


@pytest.mark.parametrize(
    "hide", [lambda net: lambda x: net(x), lambda net: net.forward, lambda net: script(net).__call__]
)
def test_batch_norm_in_training_mode_behind_a_function_is_refused_before_harm(hide, data):
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(1800, 10))
    before = copy.deepcopy(network.state_dict())
    with pytest.raises(ValueError, match=r"training mode.*call \.eval\(\)"):
        bench.evaluate(hide(network), *data, "linf", 8)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert network.training


class Stream(IterableDataset):
    def __init__(self, images, labels):
        self.pairs, self.read = list(zip(images.numpy(), labels.tolist(), strict=True)), 0

    def __iter__(self):
        for image, label in self.pairs:
            self.read += 1
            yield {"image": image, "label": label}


@pytest.mark.parametrize(
    "source",
    [
        TensorDataset,
        Stream,
        lambda *data: DataLoader(TensorDataset(*data), batch_size=7),
        lambda *data: DataLoader(TensorDataset(*data, data[1]), batch_size=None),
        lambda *data: DataLoader(Stream(*data), batch_size=64),
    ],
)
def test_a_dataset_or_loader_gives_what_its_tensors_do(source, robust_model, data, plain):
    state = torch.get_rng_state()
    result = bench.evaluate(robust_model, source(*data), "linf", SIZES, training_steps=0)
    assert (result.survived == plain.survived).all() and torch.equal(state, torch.get_rng_state())


def test_a_stream_is_read_a_chunk_at_a_time_and_takes_its_arguments_either_way(robust_model, data, monkeypatch):
    monkeypatch.setattr("bench.evaluation.api.chunk_size", lambda _: 16)
    stream, read = Stream(*data), set()

    def model(images):
        read.add(stream.read)
        return robust_model(images)

    found = bench.evaluate(model, stream, "l2", 300, "random")
    assert read == {16, 32, 40}
    for arguments, named in [
        ((), {"attack": "l2", "epsilons": 300}),
        ((None, "l2", 300), {}),
        (("l2",), {"epsilons": 300}),
    ]:
        assert (bench.evaluate(model, stream, *arguments, **named, protocol="random").survived == found.survived).all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (TensorDataset(torch.rand(0, 1, 32, 32), torch.zeros(0)), "is empty"),
        (TensorDataset(torch.rand(2, 1, 32, 32)), "pairs of an image and its label"),
        ([(Image.new("L", (32, 32)), 0)], "ToTensor"),
        ([(torch.rand(1, 32, 32), 0), (torch.rand(1, 28, 28), 0)], "differ in shape"),
        (DataLoader(TensorDataset(torch.randn(2, 1, 32, 32), torch.zeros(2))), "normalised"),
        (torch.rand(2, 1, 32, 32), "give labels"),
    ],
)
def test_a_faulty_stream_is_refused_with_its_cause(source, cause, robust_model):
    with pytest.raises(ValueError, match=cause):
        bench.evaluate(robust_model, source, attack="linf", epsilons=8)

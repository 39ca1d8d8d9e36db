"""A model with several candidate logits, or a checkpoint with an unmerged adapter, needs a key that settles it."""

from collections import namedtuple
from pathlib import Path

import pytest
import torch
from support import write
from torch import nn
from user_code import EVALUATE, draw_tensor, write_user_code

import bench
from bench.errors import UsageError
from bench.models.weight_files import WeightFile

EARLY_EXIT = """
import torch
from torch import nn
import nets

class EarlyExit(nn.Module):
    def __init__(self):
        super().__init__()
        self.early, self.final = nets.linear(), nets.pretrained("first.pt")

    def forward(self, images):
        return [self.early(images), self.final(images)]

def exported():
    return torch.export.export(EarlyExit().eval(), (torch.rand(4, 1, 32, 32),))
"""


@pytest.fixture
def problem():
    images, weight = draw_tensor(0, 8, 1, 4, 4), draw_tensor(1, 16, 3) - 0.5
    return images, lambda images: images.flatten(1) @ weight, (images.flatten(1) @ weight).argmax(1)


@pytest.mark.parametrize("container", [list, tuple, namedtuple("Outputs", "early final")._make])
def test_two_sets_of_logits_need_an_index(container, problem):
    images, network, labels = problem

    def model(images):
        return container([-network(images), network(images)])

    with pytest.raises(ValueError, match=r"2 tensors that could be its logits.*output=1"):
        bench.evaluate(model, images, labels, "linf", 0)
    assert [bench.evaluate(model, images, labels, "linf", 0, output=key).accuracy for key in (0, 1, -1)] == [
        0,
        100,
        100,
    ]
    with pytest.raises(ValueError, match="choose among 0, 1"):
        bench.evaluate(model, images, labels, "linf", 0, output=2)


def test_features_after_the_logits_and_named_logits_are_unambiguous(problem):
    images, network, labels = problem
    named = namedtuple("Outputs", "auxiliary logits")
    for model in (lambda x: (network(x), x.flatten(1)), lambda x: named(-network(x), network(x))):
        assert bench.evaluate(model, images, labels, "linf", 0).accuracy == 100
    assert bench.evaluate(lambda x: {"out": network(x)}, images, labels, "linf", 0, output="out").accuracy == 100


@pytest.mark.parametrize("factory", ["EarlyExit", "exported"])
def test_the_selected_output_is_stored_with_the_row(factory, quick, tmp_path):
    write_user_code(tmp_path)
    write(tmp_path, {"mine/exits.py": EARLY_EXIT})
    with pytest.raises(UsageError, match=r"model\.output=1"):
        quick(*EVALUATE, f"model.factory=exits.{factory}")
    quick(*EVALUATE, f"model.factory=exits.{factory}", "model.output=1", "name=final")
    images = draw_tensor(0, 3, 1, 32, 32)
    expected = nn.functional.avg_pool2d(images, 4).flatten(1) @ torch.load("first.pt")["2.weight"].T
    torch.testing.assert_close(bench.load_model("out", "final")(images), expected)


def rename_for_peft(state):
    return {f"base_model.model.{name.replace('.', '.base_layer.')}": value for name, value in state.items()}


@pytest.mark.parametrize(
    "save",
    [
        lambda state, a, b: state | {"0.lora_A": a.flatten(1), "0.lora_B": b.flatten(1)},
        lambda state, a, b: state | {"0.lora_down.weight": a, "0.lora_up.weight": b},
        lambda state, a, b: {"model": state, "adapter": {"0.lora_A.weight": a, "0.lora_B.weight": b}},
        lambda state, a, b: (
            rename_for_peft(state)
            | {"base_model.model.0.lora_A.default.weight": a, "base_model.model.0.lora_B.default.weight": b}
        ),
    ],
    ids=["loralib", "down and up", "separate dict", "peft"],
)
def test_lora_factors_need_a_scale(save):
    base, network = (nn.Sequential(nn.Conv2d(3, 5, 3), nn.Conv2d(5, 2, 1)) for _ in range(2))
    down, up, images = draw_tensor(0, 2, 3, 3, 3), draw_tensor(1, 5, 2, 1, 1), draw_tensor(2, 1, 3, 4, 4)
    file = WeightFile.of(Path("tuned.pt"), save(base.state_dict(), down, up))
    with pytest.raises(UsageError, match=r"unmerged adapter.*model\.lora_scale"):
        file.fill(network)
    for scale in (0, 0.5):
        file.fill(network, lora_scale=scale)
        adapter = nn.functional.conv2d(nn.functional.conv2d(images, down), up)
        torch.testing.assert_close(network(images), base[1](base[0](images) + scale * adapter))


@pytest.mark.parametrize("name", ["0.ia3_l", "0.lora_magnitude_vector", "0.adapter.down", "0.lora_A"])
def test_an_adapter_that_cannot_be_merged_is_refused(name):
    network = nn.Sequential(nn.Linear(3, 3))
    file = WeightFile.of(Path("tuned.pt"), network.state_dict() | {name: torch.ones(3, 3)})
    for scale, message in ((None, "unmerged adapter"), (2, f"cannot merge {name}")):
        with pytest.raises(UsageError, match=message):
            file.fill(network, lora_scale=scale)

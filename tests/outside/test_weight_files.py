import argparse
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from bench.errors import UsageError
from bench.models.weight_files import WeightFile


def network():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2))


STATE, OTHER = network().state_dict(), network().state_dict()
NORMALISER = {
    "module.normalizer.new_mean": torch.full((1, 1, 1), 0.5),
    "module.normalizer.new_std": torch.full((1, 1, 1), 0.25),
}


def prefixed(prefix):
    return {prefix + name: value for name, value in STATE.items()}


def assert_loads(file, target=None, prefix="", key=None):
    target = target or network()
    left_out = WeightFile.read(file).fill(target, key)
    assert torch.equal(target.state_dict()[f"{prefix}0.weight"], STATE["0.weight"])
    return left_out


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bare.pt", STATE),
        ("parallel.pth", {"model": prefixed("module."), "epoch": 3, "optimizer": {"state": {}}}),
        ("epoch=3-step=9.ckpt", {"state_dict": prefixed("model."), "hyper_parameters": {"lr": 0.1}}),
        ("compiled.PT", prefixed("_orig_mod.")),
        ("all three.pt", {"model": "resnet", "state_dict": prefixed("module.model._orig_mod.")}),
        ("old.pth", {name: value for name, value in STATE.items() if "num_batches" not in name}),
        ("weights.safetensors", prefixed("module.")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_weights_load_as_people_save_them(name, content, tmp_path):
    (save_file if name.endswith("safetensors") else torch.save)(content, tmp_path / name)
    assert_loads(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "names", "normalisation"),
    [
        ({"state_dict": prefixed("net.") | {"criterion.weight": torch.ones(2)}}, ["criterion.weight"], {}),
        (STATE | {"loss_fn.weight": torch.ones(2)}, ["loss_fn.weight"], {}),
        (prefixed("module.") | {"n_averaged": torch.tensor(3)}, ["n_averaged"], {}),
        (
            {"net": STATE, "optimizer": {"state": {0: {"exp_avg": STATE["0.weight"]}}}, "mean_loss": torch.ones(1)},
            [],
            {},
        ),
        ({"net": STATE, "mean": [0.5, 0.5, 0.5], "std": (1, 2, 4)}, [], {"mean": [0.5] * 3, "std": [1, 2, 4]}),
        (
            {"model": prefixed("module.model.") | prefixed("module.attacker.model.") | NORMALISER},
            [*prefixed("module.attacker.model."), *NORMALISER],
            {"mean": [0.5], "std": [0.25]},
        ),
    ],
    ids=["lightning", "bare lightning", "averaged", "optimiser", "constants", "robustness"],
)
def test_what_is_beside_the_network_is_named(content, names, normalisation, tmp_path):
    torch.save(content, tmp_path / "w.pt")
    assert assert_loads(tmp_path / "w.pt") == (names, normalisation)


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ({"state_dict": OTHER, "state_dict_ema": STATE}, ["state_dict", "state_dict_ema"]),
        ({"model": OTHER, "swa": prefixed("module.")}, ["model", "swa"]),
        (
            {"state_dict": {f"net.{name}": value for name, value in OTHER.items()} | prefixed("ema.module.")},
            ["state_dict.net", "state_dict.ema"],
        ),
    ],
)
def test_of_raw_and_averaged_weights_the_user_must_choose(content, keys, tmp_path):
    torch.save(content, tmp_path / "w.pt")
    with pytest.raises(UsageError, match=" or ".join(f"model.weights_key={key}" for key in keys) + "$"):
        assert_loads(tmp_path / "w.pt")
    assert_loads(tmp_path / "w.pt", key=keys[1])
    with pytest.raises(UsageError, match="no whole set"):
        assert_loads(tmp_path / "w.pt", key="best")


def test_a_networks_own_prefix_is_kept(tmp_path):
    torch.save(prefixed("module.model."), tmp_path / "w.pt")
    assert_loads(tmp_path / "w.pt", nn.ModuleDict({"model": network()}), "model.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({name: value for name, value in STATE.items() if name != "1.running_var"}, r"1 missing \(1.running_var\)"),
        (STATE | {"2.weight": torch.zeros(3)}, r"1 unexpected \(2.weight\)"),
        (STATE | {"0.bias": torch.zeros(3)}, r"0.bias \(3,\), not \(2,\)"),
        ({"epoch": 1}, "holds no tensors"),
        ({"model": STATE, "ema": {"shadow_params": [STATE["0.weight"]]}}, "also has averaged weights"),
    ],
)
def test_loading_is_strict(content, message, tmp_path):
    torch.save(content, tmp_path / "w.pt")
    with pytest.raises(UsageError, match=message):
        assert_loads(tmp_path / "w.pt")


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors"])
def test_a_truncated_file_is_named(name, tmp_path):
    (save_file if name.endswith("safetensors") else torch.save)(STATE, tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
    with pytest.raises(UsageError, match=f"{name} is truncated"):
        WeightFile.read(tmp_path / name)


def test_pickled_code_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": STATE, "extra": Touch()}, tmp_path / "w.pt")
    with pytest.raises(UsageError, match="needs pickled code"):
        WeightFile.read(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("whole", [True, False], ids=["a whole module", "arguments beside the weights"])
def test_the_line_in_the_refusal_converts_the_file(whole, tmp_path):
    module = network()
    module.load_state_dict(STATE)
    torch.save(module if whole else {"model": STATE, "args": argparse.Namespace()}, tmp_path / "it's mine.pt")
    with pytest.raises(UsageError) as refusal:
        WeightFile.read(tmp_path / "it's mine.pt")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(
        str(refusal.value).partition("convert it with: ")[2], shell=True, check=True, env=os.environ | {"PATH": path}
    )
    assert_loads(tmp_path / "it's mine.weights.pt")

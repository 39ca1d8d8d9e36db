"""The training step and the search as graphs: rehearsed on a CPU, and real on a GPU."""

import copy
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from support import FOR_GREY, image_folder, ladder
from torch import nn

import bench
from analysis.speed.operations import counting
from bench.control import Control, Interrupted
from bench.data.loading import load_data
from bench.data.source import DataSettings
from bench.devices.capture import Captured
from bench.devices.fast_path import FastPath
from bench.devices.rehearsal import rehearsing
from bench.models.blueprint import Blueprint, trainable
from bench.models.settings import ModelSettings
from bench.training.settings import Training
from bench.training.trainer import Trainer

TRAINING = Training("standard", 0, 1, 96, 16, 0.05, 5e-4, 0.3, [], True, 0, steps=2, random_eps=True, ramp=0.9)


@pytest.fixture(params=["rehearsed", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    with rehearsing() if request.param == "rehearsed" else nullcontext():
        yield torch.device("cuda", 0) if request.param == "cuda" else torch.device("cpu")


@pytest.fixture
def uncaptured(monkeypatch):
    """From its call on, the very same code runs on the same padded batches, but as it is."""
    return lambda: monkeypatch.setattr(Captured, "__call__", lambda self, new_inputs=True: self._with_fixed_shapes())


def trained(sizes, device, checkpoint, control=None, data=None, **changes):
    data, fast = load_data(data or DataSettings()), FastPath.on(device, None)
    blueprint = trainable(ModelSettings(arch="small", width=8), list(data.shape), 10)
    distortions = [(bench.distortion(name), eps) for name, eps in sizes.items()]
    trainer = Trainer(blueprint, replace(TRAINING, **changes), distortions, data, device, fast)
    start = copy.deepcopy(trainer.model)
    trainer.run(checkpoint, control or Control())
    pairs = zip(trainer.model.state_dict().values(), start.state_dict().values(), strict=True)
    return torch.cat([(end - first).flatten().float() for end, first in pairs if end.is_floating_point()]), fast


def assert_same_training(first, second):
    # A GPU's kernels may sum in any order.
    assert (first - second).norm() <= (0.02 * first.norm() if first.is_cuda else 0)


@pytest.mark.parametrize(
    ("sizes", "changes"),
    [
        *(pytest.param({name: ladder(name)[1]}, {}, id=name) for name in FOR_GREY),
        pytest.param({}, {}, id="none"),
        pytest.param({"jpeg_l1": 64}, {"targeted": True}, id="kang2019"),
        *(pytest.param({"linf": 8, "elastic": 0.5}, {"joint": joint}, id=joint) for joint in ("worst", "random")),
    ],
)
def test_the_training_step_replays_on_new_batches_rates_and_sizes(sizes, changes, device, uncaptured, tmp_path):
    replayed, fast = trained(sizes, device, tmp_path / "a", **changes)
    assert "graphs" in fast.used and fast.dropped == {}
    uncaptured()
    assert_same_training(replayed, trained(sizes, device, tmp_path / "b", **changes)[0])


def test_recolor_replays_in_training_and_in_the_search(device, uncaptured, tmp_path):
    root = image_folder(tmp_path / "data", counts=(("train", 8), ("val", 1)))
    given = {"data": DataSettings("folder", root=str(root)), "images": 8, "batch_size": 2, "steps": 1}
    replayed, fast = trained({"recolor": 0.06}, device, tmp_path / "a", **given)
    images = torch.full((2, 3, 4, 4), 0.5, device=device)
    red = lambda images: torch.stack([0.6 - images[:, 0].mean((1, 2)), 0 * images[:, 0, 0, 0]], 1)  # noqa: E731
    result = bench.evaluate(red, images, [0, 0], "recolor", [0.01, 0.1], bench.Protocol(steps=5), training_steps=0)
    assert "graphs" in fast.used and "graphs" in result.shortcuts and result.accuracy.tolist() == [100, 0]
    uncaptured()
    assert_same_training(replayed, trained({"recolor": 0.06}, device, tmp_path / "b", **given)[0])


def test_a_captured_training_resumes_where_it_stopped(device, tmp_path):
    for _ in range(3):
        with pytest.raises(Interrupted):
            trained({"linf": 8}, device, tmp_path / "a", Control(stop_requested=lambda: True))
    assert_same_training(*(trained({"linf": 8}, device, tmp_path / name)[0] for name in "ab"))


def test_with_several_processes_the_attack_is_captured_and_the_update_is_not(uncaptured, monkeypatch, tmp_path):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda *_: 2)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        with rehearsing():
            replayed, fast = trained({"linf": 8}, torch.device("cpu"), tmp_path / "a")
            uncaptured()
            assert_same_training(replayed, trained({"linf": 8}, torch.device("cpu"), tmp_path / "b")[0])
    finally:
        torch.distributed.destroy_process_group()
    assert "graphs" in fast.used and replayed.any()


class Rebinding(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(10))

    def forward(self, logits):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * logits.detach().mean(0)
        return logits


@pytest.mark.parametrize(("layer", "cause"), [(nn.Dropout, None), (Rebinding, "replaces a buffer")])
def test_dropout_is_captured_and_a_buffer_that_is_replaced_is_not(
    layer, cause, device, uncaptured, monkeypatch, tmp_path
):
    network = Blueprint.network
    monkeypatch.setattr(Blueprint, "network", lambda self: nn.Sequential(network(self), layer()))
    replayed, fast = trained({"linf": 8}, device, tmp_path / "a")
    assert cause in fast.dropped["graphs"] if cause else "graphs" in fast.used
    if not cause:
        uncaptured()
        assert_same_training(replayed, trained({"linf": 8}, device, tmp_path / "b")[0])


def assert_same_outcome(first, second, device):
    assert first.flags == second.flags
    if device.type == "cpu":
        assert (first.survived == second.survived).all() and torch.equal(first.examples, second.examples)
        assert first.passes == second.passes
    else:
        assert (first.survived != second.survived).sum() <= 1


@pytest.mark.parametrize(
    ("name", "protocol"),
    [
        *((name, bench.Protocol(steps=40, checks=name == "l2")) for name in FOR_GREY),
        ("jpeg_l1", bench.Protocol(method="kang2019", steps=4)),
        ("wood", bench.Protocol(method="ua2023", steps=4)),
        ("snow", bench.Protocol(method="gradient_free", steps=12)),
    ],
    ids=lambda value: value if isinstance(value, str) else value.method or "search",
)
def test_the_search_replays_on_new_images(name, protocol, device, uncaptured, robust_model, fashion, monkeypatch):
    """In two chunks of more than a batch, so that the graphs meet other images than they were recorded on."""
    monkeypatch.setattr("bench.evaluation.api.chunk_size", lambda *_: 10)
    monkeypatch.setattr("bench.evaluation.api.chunks_at_once", lambda *_: 1)
    monkeypatch.setattr("bench.attacks.search.attack.RANDOM_RENDER_STEPS", 5)
    monkeypatch.setattr("bench.attacks.own.grid.GRID_POINTS", 10)
    monkeypatch.setattr("bench.attacks.own.refinement.Refinement.steps", lambda *_: 20)
    arguments = copy.deepcopy(robust_model).to(device), fashion[0][:16], fashion[1][:16], name
    arguments += ladder(name, "fashion-mnist")[-3:], protocol
    options = {"keep_examples": True, "training_steps": 0, "batch_size": 6}
    replayed = bench.evaluate(*arguments, **options)
    assert "graphs" in replayed.shortcuts and replayed.dropped == {}
    uncaptured()
    assert_same_outcome(replayed, bench.evaluate(*arguments, **options), device)


@pytest.mark.parametrize("name", ["linf", "l1", "fog"])
def test_the_default_path_of_a_gpu_is_as_strong_as_the_plain_one(name, device, robust_model, fashion):
    arguments = copy.deepcopy(robust_model).to(device), *fashion, name, ladder(name, "fashion-mnist")
    plain, fast = (bench.evaluate(*arguments, tuned=tuned, training_steps=5) for tuned in (False, None))
    assert plain.shortcuts == ["folded"] and "graphs" in fast.shortcuts and fast.flags == []
    assert fast.accuracy.mean() == pytest.approx(plain.accuracy.mean(), abs=1)


class Drifting(type(bench.distortion("elastic"))):
    """Its gradient's sign comes from Python, and changes with every call."""

    calls = 0

    def render(self, images, latent, eps, context):
        self.calls += 1
        mirrored = 2 * latent.detach() - latent
        return super().render(images, mirrored if self.calls % 2 else latent, eps, context)


def reading(model):
    return lambda images: model(images if images.sum().item() >= 0 else -images)


def masking(model):
    return lambda images: model(images[images.flatten(1).sum(1) >= 0])


def uploading(model):
    return lambda images: model(images * torch.tensor([1.0], device=images.device))


@pytest.mark.parametrize("wrap", [reading, masking, uploading])
def test_a_model_that_cannot_be_captured_runs_as_it_is(wrap, device, robust_model, fashion):
    model, arguments = (
        copy.deepcopy(robust_model).to(device),
        (fashion[0][:32].to(device), fashion[1][:32], "linf", [4, 16]),
    )
    with pytest.warns(UserWarning, match="without CUDA graphs") as notices:
        result = bench.evaluate(wrap(model), *arguments)
    assert len(notices) == 1 and "test_graphs.py" in result.dropped["graphs"] and "graphs" not in result.shortcuts
    captured = bench.evaluate(model, *arguments)
    assert "graphs" in captured.shortcuts and abs(result.survived.sum() - captured.survived.sum()) <= 1


@pytest.mark.cuda
def test_a_recording_that_fails_half_way_leaves_the_gpu_usable(robust_model, fashion):
    model = copy.deepcopy(robust_model).cuda()

    def unseen_by_the_warm_up(images):
        torch.cuda.current_stream().query()
        return model(images)

    arguments = fashion[0][:32].cuda(), fashion[1][:32], "linf", [4, 16]
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        result = bench.evaluate(unseen_by_the_warm_up, *arguments)
    assert torch.rand(2, device="cuda").sum() > 0
    captured = bench.evaluate(model, *arguments)
    assert "graphs" in captured.shortcuts and abs(result.survived.sum() - captured.survived.sum()) <= 1


def test_a_python_value_that_a_graph_would_freeze_is_noticed(device, robust_model, fashion):
    with pytest.warns(UserWarning, match="a replay gave other results"):
        bench.evaluate(
            copy.deepcopy(robust_model).to(device),
            fashion[0][:8],
            fashion[1][:8],
            Drifting(),
            0.1,
            bench.Protocol(steps=5),
            training_steps=0,
        )


def test_a_value_that_changes_only_with_the_inputs_is_noticed_on_the_second_ones(device):
    given, result, python = torch.ones(4, device=device), torch.zeros(4, device=device), {"factor": 1}
    captured = Captured(lambda: result.add_(given * python["factor"]), [[result]], fast := FastPath.on(device, None))
    captured()
    assert "graphs" in fast.used and result.tolist() == [1] * 4
    python["factor"] = 10
    captured()
    assert "graphs" in fast.dropped and result.tolist() == [11] * 4


def test_the_host_issues_few_operations_for_a_ladder(robust_model, fashion):
    arguments = robust_model, *fashion, "linf", ladder("linf", "fashion-mnist")
    with counting() as plain:
        bench.evaluate(*arguments, tuned=False)
    with rehearsing(), counting() as captured:
        bench.evaluate(*arguments)
    assert captured.operations - captured.of_capture <= 4000 < 20_000 < plain.operations
    assert 0 < captured.copies <= 400

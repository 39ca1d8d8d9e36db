import copy
import multiprocessing
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import FOR_GREY, TINY, command, image_folder, ladder, recipe
from torch import nn

import bench
from bench.control import Control, Interrupted
from bench.data.loading import load_data
from bench.data.source import DataSettings
from bench.devices.fast_path import FastPath
from bench.errors import UsageError
from bench.models.blueprint import trainable
from bench.models.layout import skip_before_narrow_convolutions
from bench.models.settings import ModelSettings
from bench.training.settings import Training, TrainSettings
from bench.training.trainer import Trainer

BASE = Training("standard", 0, 2, 128, 32, 0.05, 5e-4, 0.2, [], True, 16, steps=3, random_eps=True)


def trainer(sizes, data=None, device="cpu", **changes):
    data = data or load_data(DataSettings())
    blueprint = trainable(ModelSettings(arch="small"), list(data.shape), len(data.classes))
    distortions = [(bench.distortion(name), eps) for name, eps in sizes.items()]
    return Trainer(
        blueprint,
        replace(BASE, **changes),
        distortions,
        data,
        torch.device(device),
        FastPath.on(torch.device(device), None),
    )


def attacked(one, fashion, step=0):
    one.adversary.share_of_eps = one.training.share_of_eps(step)
    return one.adversary.attack(*fashion, bench.Draws.seeded(0, torch.arange(100)))


def same_weights(first, second):
    return all(torch.equal(value, second.state_dict()[name]) for name, value in first.state_dict().items())


@pytest.mark.parametrize("targeted", [False, True])
def test_the_attack_takes_no_weight_gradients_and_leaves_batch_norm_alone(targeted, fashion):
    one = trainer({"linf": 8}, targeted=targeted)
    before = copy.deepcopy(one.model)
    attacked(one, fashion)
    assert same_weights(one.model, before) and all(each.grad is None for each in one.model.parameters())
    one.learn(0, (255 * fashion[0]).round().byte(), fashion[1], bench.Draws.seeded(0, torch.arange(100)))
    assert one.model.network[1].num_batches_tracked == 1


@pytest.mark.parametrize("random_eps", [True, False])
def test_each_image_has_its_own_size_if_asked(random_eps, fashion):
    sizes = 255 * (attacked(trainer({"linf": 8}, random_eps=random_eps), fashion) - fashion[0]).abs().amax((1, 2, 3))
    np.testing.assert_allclose(
        sizes.sort().values, np.linspace(0, 8, 100) if random_eps else 8, atol=1.2 if random_eps else 1e-3
    )


@pytest.mark.parametrize(("step", "size"), [(0, 1), (1, 3), (3, 7), (4, 8), (7, 8)])
def test_the_size_rises_over_the_ramp(step, size, fashion):
    one = trainer({"linf": 8}, random_eps=False, ramp=0.5)  # Eight steps in all.
    assert 255 * (attacked(one, fashion, step) - fashion[0]).abs().max() == pytest.approx(size, abs=1e-3)


def test_a_joint_row_learns_from_the_worse_attack_or_from_one_at_random(robust_model, fashion):
    def batch(joint):
        one = trainer({"linf": 8, "elastic": 0.3}, joint=joint, random_eps=False)
        one.adversary.network = robust_model
        images = attacked(one, fashion)
        return 255 * (images - fashion[0]).abs().amax((1, 2, 3)) < 8.01, F.cross_entropy(
            robust_model(images), fashion[1], reduction="none"
        )

    (worst_is_linf, worst), (random_is_linf, random) = batch("worst"), batch("random")
    assert 0 < worst_is_linf.sum() < 100 and 35 < random_is_linf.sum() < 65
    assert (worst >= random - 1e-3).all() and worst.mean() > random.mean()


@pytest.mark.parametrize("size", [None, (80, 100)], ids=["in memory", "streamed"])
def test_a_training_that_is_stopped_again_and_again_ends_the_same(size, tmp_path):
    data = size and load_data(DataSettings("folder", root=str(image_folder(tmp_path / "data", size=size))))
    changes = {"images": 20, "batch_size": 5} if size else {}
    whole = trainer({"fog": 64}, data, **changes)
    history = whole.run(tmp_path / "unused", Control(checkpoint_seconds=1e9)).history
    for _ in range(8):
        with pytest.raises(Interrupted):
            trainer({"fog": 64}, data, **changes).run(tmp_path / "checkpoint", Control(stop_requested=lambda: True))
    last = trainer({"fog": 64}, data, **changes)
    progress = last.run(tmp_path / "checkpoint", Control())
    assert same_weights(last.model, whole.model)
    assert progress.history == history and progress.resumed_at == list(range(1, 9))
    assert [sorted(epoch) for epoch in history] == [
        ["epoch", "held_out_clean", "held_out_robust", "train_clean", "train_robust"]
    ] * 2


def test_a_truncated_checkpoint_is_named_and_the_training_starts_again(tmp_path, capsys):
    trainer({}).run(tmp_path / "checkpoint", Control(checkpoint_seconds=0))
    (tmp_path / "checkpoint").write_bytes((tmp_path / "checkpoint").read_bytes()[:5000])
    assert trainer({}).run(tmp_path / "checkpoint", Control()).resumed_at == []
    assert "checkpoint is truncated" in capsys.readouterr().err


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", FOR_GREY)
def test_every_distortion_trains_as_a_row(name, device, tmp_path):
    progress = trainer(
        {name: ladder(name)[0]}, device=device, images=640, epochs=1, steps=2, monitor_images=100, augment=False
    ).run(tmp_path / "c", Control())
    assert progress.history[0]["held_out_clean"] > 20


def test_adversarial_training_buys_robustness(trained_sweep):
    grid = bench.load(trained_sweep).grid(rung=2)
    assert grid.loc["linf", "linf"] > grid.loc["none", "linf"]


def test_a_training_that_diverges_fails_with_its_cause(tmp_path):
    with pytest.raises(UsageError, match="diverged"):
        trainer({}, learning_rate=1e30).run(tmp_path / "checkpoint", Control())


@pytest.mark.parametrize(
    ("family", "rates"),
    [
        ("small", {0.1: 0.1, 99.9: 0.1, 100.1: 0.01, 150.1: 0.001}),
        ("large", {2.5: 0.05, 29.9: 0.1, 30.1: 0.01, 60.1: 0.001, 80.1: 1e-4}),
    ],
)
def test_the_published_recipe_has_the_published_schedule(family, rates):
    fields = vars(TrainSettings("kang2019", images=256_000).resolved(recipe("kang2019", family).train))
    training = Training(**{key: fields[key] for key in fields.keys() - {"normal_epochs", "start_from"}}, seed=0)
    assert {epoch: training.rate(int(epoch * training.steps_per_epoch)) for epoch in rates} == pytest.approx(
        rates, rel=1e-3
    )
    assert (training.steps, training.weight_decay, training.random_eps) == (10, 1e-4, True)


def test_skipping_pixels_before_a_narrow_convolution_gives_the_same_network():
    model, images = nn.Sequential(nn.Conv2d(3, 4, 1, (2, 3)), nn.Conv2d(4, 9, 1, 2)), torch.rand(2, 3, 17, 20)
    expected, names = model(images), list(model.state_dict())
    skip_before_narrow_convolutions(model)
    torch.testing.assert_close(model(images), expected)
    assert list(model.state_dict()) == names and model[0].stride == model[1].stride == (1, 1)


def test_narrow_resnets_train_with_avx2_alone(tmp_path):
    narrow = ["-m", *TINY, "model=resnet20", "model.width=2,4,7", "rows=none", "columns=l2", "protocol=random"]
    command("run", *narrow, "eval.images=2", f"out={tmp_path}", env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    cells = bench.load(tmp_path).cells
    assert cells["model_id"].nunique() == 3 and cells["accuracy"].notna().all()


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 32, 32), (1, 19, 42)], ids=str)
def test_resnet10_takes_any_shape(shape):
    model = trainable(ModelSettings(arch="resnet10"), list(shape), 10).build()
    assert model(torch.rand(2, *shape)).shape == (2, 10)
    assert sum(each.numel() for each in model.parameters()) == pytest.approx(1.93e6, rel=0.01)


def test_a_corrupt_picture_is_named_in_one_line_by_the_process_that_decodes_it(tmp_path):
    root = image_folder(tmp_path / "data", size=(80, 80))
    for file in root.glob("train/cat/*"):
        file.write_bytes(file.read_bytes()[:100])
    data = load_data(DataSettings("folder", root=str(root)))
    with pytest.raises(UsageError, match=r"^\S+\.png cannot be read[^\n]*$"):
        trainer({}, data, images=20, batch_size=10).run(tmp_path / "checkpoint", Control(), readers=2)


def test_large_pictures_are_decoded_by_workers_that_outlive_a_signal_and_end_with_the_job(tmp_path):
    data = load_data(DataSettings("folder", root=str(image_folder(tmp_path / "data", size=(80, 80)))))
    before, workers = set(multiprocessing.active_children()), set()

    def signal_them(share):
        workers.update(set(multiprocessing.active_children()) - before)
        for worker in workers if 0.3 < share < 0.6 else []:
            os.kill(worker.pid, signal.SIGTERM)

    one, two = (trainer({}, data, images=20, batch_size=5) for _ in range(2))
    one.run(tmp_path / "a", Control(), readers=1)
    two.run(tmp_path / "b", Control(report=signal_them), readers=2)
    assert same_weights(one.model, two.model)
    assert len(workers) == 2 and not any(worker.is_alive() for worker in workers)

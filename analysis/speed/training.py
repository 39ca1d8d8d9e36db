"""One training step beside advex-uar's."""

from collections.abc import Iterator
from dataclasses import replace

import torch

import bench
from analysis.peers import advex, calls
from analysis.speed.bare import attack_pass_seconds, steady_seconds, update_pass_seconds
from analysis.subjects import TEN, Subjects, ladder
from bench.data.batches import read_tensors
from bench.data.loading import load_data
from bench.data.sampling import evaluation_sample
from bench.data.source import DataSettings
from bench.devices.fast_path import FastPath
from bench.models.blueprint import trainable
from bench.models.settings import ModelSettings
from bench.training.settings import Training
from bench.training.trainer import Trainer

STEPS = 10
ON_A_CPU = [("resnet20", 32, 64, TEN, 2)]
ON_A_GPU = [("resnet56", 32, 128, TEN, 4), ("resnet50", 224, 64, ["linf", "jpeg_linf", "elastic", "fog"], 2)]
"""The network, the images' side, the batch, the distortions, and the ratio to reach."""


def training_step(subjects: Subjects) -> Iterator[dict]:
    """A training step with 10 attack steps"""
    device = subjects.device
    for arch, side, batch, names, target in ON_A_GPU if device.type == "cuda" else ON_A_CPU:
        data = load_data(DataSettings("folder", root=str(subjects.root), size=side))
        images, labels = read_tensors(data.test, evaluation_sample(data.test.labels, batch, 0), device)
        lesson = (255 * images).round().byte(), labels, bench.Draws.seeded(0, torch.arange(batch, device=device))
        blueprint = trainable(ModelSettings(arch=arch), list(data.shape), len(data.classes))
        training = Training("standard", 0, 30, 49_500, batch, 0.001, 1e-4, 0.0, [], True, 0)
        training = replace(training, steps=STEPS, random_eps=True)
        model = blueprint.build().to(device, memory_format=torch.channels_last)
        passes = STEPS * attack_pass_seconds(model, images, subjects.tuned)
        bare = batch * (passes + update_pass_seconds(model, images, subjects.tuned))
        for name in subjects.among(names):
            eps, fast = ladder(name, "cifar10" if side == 32 else "imagenet100")[3], FastPath.on(device, subjects.tuned)
            learn = Trainer(blueprint, training, [(bench.distortion(name), eps)], data, device, fast).learn
            ours = steady_seconds(lambda learn=learn, lesson=lesson: learn(0, *lesson), device)
            peer = blueprint.build().to(device)
            theirs, _ = calls.apart(advex.training_step_seconds, peer, images, labels, name, eps, 3)
            yield {
                "network": f"{arch}, {batch} images of {side} px",
                "distortion": name,
                "our ms": round(1000 * ours, 1),
                "÷ bare passes": round(ours / bare, 2),
                "their ms": round(1000 * theirs),
                "ratio": round(theirs / ours, 1),
                "verdict": "ok" if theirs >= target * ours and not fast.dropped else f"FAIL {fast.dropped or ''}",
            }

"""Tries an outside model on clean images, so that one which is wired up wrongly never becomes a row."""

from collections.abc import Callable
from dataclasses import replace

import torch

from bench.data.batches import read_tensors
from bench.data.sampling import evaluation_sample
from bench.data.source import IMAGENET_CLASSES, Data
from bench.errors import UsageError, require
from bench.evaluation.judge import Judge, evaluation_mode
from bench.models.as_given import in_float32
from bench.models.blueprint import Blueprint, Classifier
from bench.models.external import load_external
from bench.models.settings import ModelSettings
from bench.models.unregistered import move_model

SANITY_IMAGES = 200


def sanity_checked(
    settings: ModelSettings, data: Data, device: torch.device, tell: Callable[[str], None]
) -> tuple[Blueprint, Classifier]:
    blueprint, model = load_external(settings, data, tell)
    images, labels = read_tensors(
        data.test, evaluation_sample(data.test.labels, min(SANITY_IMAGES, len(data.test.labels)), 0), device
    )
    model = in_float32(move_model(model, device), images[:2])
    judge = Judge(model, batch_size=16)
    with evaluation_mode(model):
        try:
            judge.vet(images[:8])
            outputs = judge(images[:1]).shape[1]
        except UsageError:
            raise
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            raise UsageError(
                f"{blueprint.arch} cannot take images of shape {data.shape}: "
                f"{error}; see dataset.size and dataset.channels"
            ) from error
        model.output_step = _output_step(settings, data, outputs)
        accuracy = float((judge.clean_output(images, labels).argmax(1) == labels).float().mean())
    chance = 1 / len(data.classes)
    require(
        settings.allow_chance or accuracy >= chance + min(max(chance, 0.03), 0.1),
        f"the model gets {accuracy:.0%} of {len(labels)} clean images right, "
        f"and chance is {chance:.0%}. Likely causes: it "
        f"expects normalised input (model.mean={blueprint.mean}, "
        f"model.std={blueprint.std} now), or is normalised twice; "
        "its weights were not loaded; its classes are in another order than "
        f"{', '.join(data.classes[:3])}…; it expects "
        f"another size than {data.shape[1]} px. If it really is that poor, add model.allow_chance=true",
    )
    return replace(blueprint, output_step=model.output_step), model


def _output_step(settings: ModelSettings, data: Data, outputs: int) -> int:
    classes = len(data.classes)
    if (outputs, classes) == (IMAGENET_CLASSES, 100) and (settings.classes or data.has_imagenet100_classes):
        return IMAGENET_CLASSES // 100
    hint = (
        "; if these are every tenth ImageNet class, add model.classes=imagenet100"
        if outputs == 10 * classes == 1000
        else ""
    )
    require(outputs == classes, f"the model has {outputs} outputs, but {data.name} has {classes} classes{hint}")
    require(
        not settings.classes, "model.classes=imagenet100 needs a model with 1,000 outputs and data with 100 classes"
    )
    return 1

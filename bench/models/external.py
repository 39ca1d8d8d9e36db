"""A model that was trained elsewhere, made into one that takes images in [0, 1]. Nothing about it is guessed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from bench.data.source import IMAGENET_CLASSES, Data
from bench.errors import UsageError, require, unknown
from bench.models import hugging_face
from bench.models.blueprint import Blueprint, Classifier, described, model_zoo, normalised
from bench.models.randomness import seed_generators
from bench.models.settings import ModelSettings
from bench.models.weight_files import WeightFile

MOST_NAMED = 8
DECLARE = "give model.mean and model.std, such as [0.485,0.456,0.406] and [0.229,0.224,0.225], or 0 and 1 for none"


def load_external(settings: ModelSettings, data: Data, tell: Callable[[str], None]) -> tuple[Blueprint, Classifier]:
    """`tell` hears what a file of weights holds beside the network."""
    require(
        settings.source != "builtin" or settings.weights,
        "say which model to evaluate: model=timm/NAME, model=torchvision/NAME, model=hf/NAME, "
        "or model=factory model.factory=module.function",
    )
    if settings.classes not in (None, "imagenet100"):
        raise unknown("model.classes", settings.classes or "", ["imagenet100"])
    # A factory that forgot to load its weights then at least gives the same row every time.
    seed_generators(0)
    network, blueprint = _with_weights(settings, described(settings, list(data.shape), len(data.classes)), data, tell)
    blueprint = normalised(blueprint, settings)
    return blueprint, blueprint.wrap_network(network)


def _with_weights(
    settings: ModelSettings, blueprint: Blueprint, data: Data, tell: Callable[[str], None]
) -> tuple[nn.Module, Blueprint]:
    declared = settings.mean is not None or settings.std is not None
    is_named = settings.source == "torchvision" and (settings.weights or "").startswith(("IMAGENET", "DEFAULT"))
    if settings.source in ("timm", "torchvision") and (is_named or not settings.weights):
        return _pretrained(model_zoo(settings.source, blueprint.arch), settings, blueprint)
    file = WeightFile.read(Path(settings.weights)) if settings.weights else None
    if settings.source == "hf":
        config, state = hugging_face.pretrained(blueprint.arch, data.classes, tell)
        mean, std = ([0.0], [1.0]) if declared else hugging_face.normalisation(blueprint.arch)
        name = Path(blueprint.arch).resolve().name if Path(blueprint.arch).is_dir() else blueprint.arch
        blueprint = replace(blueprint, arch=name, args=config, outputs=config["num_labels"], mean=mean, std=std)
        network = blueprint.network()
        network.load_state_dict(state)
    else:
        if file and settings.source != "factory" and file.has_vector_of(IMAGENET_CLASSES):
            blueprint = replace(blueprint, outputs=IMAGENET_CLASSES)
        network = blueprint.network()
    if file:
        left_out = file.fill(network, settings.weights_key, settings.lora_scale)
        stored = " ".join(f"'model.{key}={value}'".replace(" ", "") for key, value in left_out.normalisation.items())
        require(
            declared or not stored,
            f"{file.path} stores a normalisation that the network has no place for. To apply it, add {stored}; if the "
            "network normalises its own input, add model.mean=0 model.std=1",
        )
        if left_out.names:
            listed = ", ".join(left_out.names[:MOST_NAMED]) + ("…" if left_out.names[MOST_NAMED:] else "")
            tell(f"Left out of {file.path.name}, as no part of the network: {listed} ({len(left_out.names)} in all).")
        if stored:
            tell(f"{file.path.name} stores {stored}. In use are the given {settings.mean} and {settings.std}.")
        require(
            declared or settings.source in ("factory", "hf"),
            f"nothing says how {settings.weights} expects its input to be normalised; {DECLARE}",
        )
    require(
        declared or settings.source != "factory" or not hasattr(network, "pretrained_cfg"),
        f"{blueprint.arch} returns a bare timm network, which does not normalise its input; {DECLARE}",
    )
    return network, blueprint


def _pretrained(zoo: Any, settings: ModelSettings, blueprint: Blueprint) -> tuple[nn.Module, Blueprint]:
    """The library's own weights, with the normalisation that it records for them."""
    try:
        if settings.source == "timm":
            source = zoo.create_model(blueprint.arch, pretrained=True)
            outputs, mean, std = source.num_classes, source.pretrained_cfg["mean"], source.pretrained_cfg["std"]
        else:
            weights = zoo.get_model_weights(blueprint.arch)[settings.weights or "DEFAULT"]
            source = zoo.get_model(blueprint.arch, weights=weights)
            outputs, mean, std = len(weights.meta["categories"]), weights.transforms().mean, weights.transforms().std
    except Exception as error:
        raise UsageError(
            f"cannot fetch weights for {blueprint.arch} ({type(error).__name__}: "
            f"{error}); give a file with model.weights"
        ) from error
    blueprint = replace(blueprint, outputs=outputs, mean=list(mean), std=list(std))
    # Jobs build the network from the blueprint, offline, so that must be the very same one.
    network = blueprint.network()
    WeightFile.of(Path(blueprint.arch), source.state_dict()).fill(network)
    require(
        getattr(source, "transform_input", None) == getattr(network, "transform_input", None),
        f"{blueprint.arch} changes its input handling when pretrained; build it with model=factory",
    )
    return network, blueprint

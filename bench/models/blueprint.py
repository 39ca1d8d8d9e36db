"""All that is needed to build a row's network again, apart from its weights."""

import copy
import hashlib
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from bench.errors import UsageError, nearest, require, unknown
from bench.extensions.loading import import_object
from bench.extensions.observation import call_target
from bench.extensions.source_digests import Source, find_source
from bench.models import hugging_face
from bench.models.as_given import Exported, callable_model, frozen_weights
from bench.models.networks import BUILTIN
from bench.models.outputs import logits_of, select_output
from bench.models.settings import ModelSettings

SOURCES = ("builtin", "timm", "torchvision", "hf", "factory")
MOST_WIDTH = 1024

# The tracing that finds batch norms to fold must not enter these.
torch.fx.wrap("logits_of")
torch.fx.wrap("select_output")


class Classifier(nn.Module):
    """Maps images in [0, 1] to logits. Normalisation lives here and nowhere else."""

    mean: Tensor
    scale: Tensor

    def __init__(
        self, network: nn.Module, mean: list[float], std: list[float], output_step: int, output: int | str | None = None
    ) -> None:
        super().__init__()
        self.network = network
        self.output_step, self.output = output_step, None if isinstance(network, Exported) else output
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("scale", 1 / torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        logits = logits_of(select_output(self.network((images - self.mean) * self.scale), self.output), self.training)
        return logits if self.output_step == 1 else logits[:, :: self.output_step]


@dataclass(frozen=True)
class Blueprint:
    source: str
    arch: str
    shape: list[int]
    outputs: int
    mean: list[float]
    std: list[float]
    width: int | None = None
    output_step: int = 1
    args: dict[str, Any] = field(default_factory=dict)
    """A factory's arguments, or a Hugging Face network's config."""
    output: int | str | None = None
    stored_args: dict[str, Any] | None = None
    """`args` as ids have them, with content digests in place of paths."""
    display_args: dict[str, Any] | None = None
    """`args` as row names show them."""

    @property
    def definition(self) -> dict[str, Any]:
        """What stands for it in an id."""
        definition = {key: value for key, value in asdict(self).items() if not key.endswith("args")}
        if self.output is None:
            del definition["output"]
        return definition | ({"args": self.stored_args or self.args} if self.args else {})

    @property
    def name(self) -> str:
        args = (self.display_args or self.args) if self.source == "factory" else {}
        args = args | ({} if self.output is None else {"output": self.output})
        name = f"{self.arch}-w{self.width}" if self.width else self.arch
        return f"{name}({','.join(f'{key}={value}' for key, value in sorted(args.items()))})" if args else name

    def wrap_network(self, network: nn.Module) -> Classifier:
        return Classifier(network, self.mean, self.std, self.output_step, self.output)

    def build(self) -> Classifier:
        return self.wrap_network(self.network())

    def find_source(self, model: nn.Module) -> Source:
        """The user's code behind a factory's model, and a digest of any weights that are frozen into it."""
        if self.source != "factory":
            return Source([], [], [])
        source = find_source(import_object(self.arch, "model.factory"), map(type, model.modules()))
        frozen = [each.detach().to_dense().cpu().flatten().view(torch.uint8).numpy() for each in frozen_weights(model)]
        # Freezing lists them in another order each time.
        return source.add_digests([hashlib.sha256(b"".join(sorted(map(bytes, frozen)))).hexdigest()] if frozen else [])

    def network(self) -> nn.Module:
        if self.source not in SOURCES:
            raise unknown("model.source", self.source, SOURCES)
        if self.source == "factory":
            factory = import_object(self.arch, "model.factory")
            try:
                network = callable_model(call_target(factory, copy.deepcopy(self.args)), self.output)
            except Exception as error:
                how = (
                    f"with model.args={self.args}"
                    if self.args
                    else "without arguments (+model.args.NAME=VALUE adds one)"
                )
                raise UsageError(f"{self.arch}(), called {how}, raised {type(error).__name__}: {error}") from error
            require(
                isinstance(network, nn.Module), f"{self.arch} returned a {type(network).__name__}, not an nn.Module"
            )
            return network
        if self.source == "hf":
            return hugging_face.network(self.args)
        if self.source == "builtin":
            if self.arch not in BUILTIN:
                raise unknown("model.arch", self.arch, BUILTIN)
            return BUILTIN[self.arch](self.shape, self.outputs, **({"width": self.width} if self.width else {}))
        zoo = model_zoo(self.source, self.arch)
        if self.source == "torchvision":
            return zoo.get_model(self.arch, weights=None, num_classes=self.outputs)
        options = {"num_classes": self.outputs, "in_chans": self.shape[0]}
        fixed_size = zoo.get_pretrained_cfg(self.arch) and zoo.get_pretrained_cfg(self.arch).fixed_input_size
        return zoo.create_model(self.arch, **options, **({"img_size": tuple(self.shape[1:])} if fixed_size else {}))


NETWORK_TYPES: tuple[type, ...] = Blueprint, Classifier
"""A read by the user's code is attributed to the factory if one of these is its innermost caller."""


def described(settings: ModelSettings, shape: list[int], classes: int) -> Blueprint:
    """With no normalisation."""
    is_factory = settings.source == "factory"
    key = "factory" if is_factory else "arch"
    require(getattr(settings, key), f"model={settings.source} needs model.{key}=NAME")
    require(is_factory or not (settings.factory or settings.args), "model.factory and model.args need model=factory")
    require(settings.weights or not settings.weights_key, "model.weights_key needs model.weights=FILE")
    require(
        settings.width is None or (settings.source == "builtin" and 1 <= settings.width <= MOST_WIDTH),
        f"model.width={settings.width} must be from 1 to {MOST_WIDTH}, and applies to built-in networks only",
    )
    require(settings.weights or settings.lora_scale is None, "model.lora_scale needs model.weights=FILE")
    require(
        type(settings.output) in (int, str, type(None)), f"model.output={settings.output} must be an index or a key"
    )
    arch, width = getattr(settings, key), settings.width
    return Blueprint(settings.source, arch, shape, classes, [0.0], [1.0], width, 1, settings.args, settings.output)


def trainable(settings: ModelSettings, shape: list[int], classes: int) -> Blueprint:
    """From scratch. A factory's network gets its images as they are, unless the settings say otherwise."""
    require(settings.classes is None, "model.classes is for a model that has weights already")
    blueprint = described(settings, shape, classes)
    require(
        settings.source == "factory" or (settings.mean, settings.std) == (None, None),
        "model.mean and model.std are for a factory, or for a model that has weights already",
    )
    return (
        normalised(blueprint, settings) if settings.source == "factory" else replace(blueprint, mean=[0.5], std=[0.25])
    )


def normalised(blueprint: Blueprint, settings: ModelSettings) -> Blueprint:
    """With `model.mean` and `model.std`, if they are given."""
    if (settings.mean, settings.std) == (None, None):
        return blueprint
    mean, std = (_per_channel(key, getattr(settings, key), blueprint.shape[0]) for key in ("mean", "std"))
    return replace(blueprint, mean=mean, std=std)


def _per_channel(key: str, value: Any, channels: int) -> list[float]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    require(
        len(values) in (1, channels) and all(isinstance(each, Real) for each in values),
        f"model.{key}={value} must be one number or {channels}, and model.mean and model.std come together",
    )
    require(key == "mean" or min(values) > 0, f"model.std={value} must be above 0")
    require(
        max(values) <= 10,
        f"model.{key}={value} is for pixels from 0 to 255, but they run from 0 to 1 here; divide by 255",
    )
    return [float(each) for each in values]


def model_zoo(source: str, arch: str) -> ModuleType:
    """timm or torchvision.models, once it is sure to know the architecture."""
    if source == "torchvision":
        from torchvision import models as zoo

        names = zoo.list_models(zoo)
    else:
        try:
            import timm as zoo
        except ImportError as error:
            raise UsageError("model=timm needs the timm package: pip install timm") from error
        names = zoo.list_models() + zoo.list_pretrained()
    if arch not in names:
        raise UsageError(f"{source} has no model '{arch}'; did you mean model.arch={nearest(arch, names)}?")
    return zoo

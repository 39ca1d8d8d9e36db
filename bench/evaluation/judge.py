"""The user's own model, in float32 and evaluation mode. Only it decides whether an image is misclassified."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from bench.devices.fast_path import FastPath
from bench.devices.loops import joined
from bench.devices.precision import flag, full_float32
from bench.draws import Draws
from bench.errors import require
from bench.models.as_given import as_it_predicts, batch_norms_guarded
from bench.models.outputs import logits_of, without_masks
from bench.models.randomness import Randomness, generators_restored, randomness_of, seed_generators
from bench.models.surrogate import Network


@contextmanager
def evaluation_mode(model: Network) -> Iterator[None]:
    """Shuts out the caller's modes, and leaves the model and the global generators as they were found."""
    with (
        as_it_predicts(model),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        full_float32(),
        # Timing cuDNN's kernels for each new shape takes longer than a whole evaluation.
        flag(torch.backends.cudnn, "benchmark", False),
        flag(torch.backends.cudnn, "deterministic", True),
    ):
        yield


class Judge:
    """Use it within `evaluation_mode`."""

    def __init__(self, model: Network, batch_size: int, fast: FastPath | None = None) -> None:
        self._model, self._fast = model, fast or FastPath()
        self.batch_size = batch_size
        self.passes = 0.0

    def __call__(self, images: Tensor) -> Tensor:
        """Padding is its only concession to speed."""
        return joined(
            [self._fast.on_padded(self._output, part, self.batch_size) for part in images.split(self.batch_size)]
        )

    def on_own_draws(self, images: Tensor, draws: Draws) -> Tensor:
        """For a random model. Each image has a call to itself, since a model may draw just once for a whole batch."""
        outputs = []
        with generators_restored():
            for image, seed in zip(images.split(1), draws.keys.tolist(), strict=True):
                seed_generators(seed)
                outputs.append(self._output(image))
        return torch.cat(outputs)

    def _output(self, images: Tensor) -> Tensor:
        self.passes += len(images) / 2
        output = logits_of(self._model(images.clone()))
        require(
            output.ndim == 2 and len(output) == len(images) and output.shape[1] > 1,
            "the model must return logits, images × classes, with two classes or more; "
            f"it returned the shape {tuple(output.shape)} for {len(images)} images",
        )
        return output.detach().to(images.device)

    def vet(self, images: Tensor) -> Randomness:
        """The model's first passes. They refuse one that cannot be measured, before it comes to harm."""
        with batch_norms_guarded(), generators_restored():
            _require_usable(self._output(images[:2].expand(2, -1, -1, -1)))
            return randomness_of(lambda batch: without_masks(self._output(batch)), images)

    def clean_output(self, images: Tensor, labels: Tensor, own_draws: Draws | None = None) -> Tensor:
        output = self(images) if own_draws is None else self.on_own_draws(images, own_draws)
        _require_usable(output)
        require(
            (highest := int(labels.max())) < output.shape[1],
            f"label {highest} is beyond the model's {output.shape[1]} classes; labels count from 0",
        )
        return output


def _require_usable(clean_output: Tensor) -> None:
    require(
        is_usable(clean_output).all(),
        "the model returns NaN or infinity for clean images; check its weights and inputs",
    )


def is_usable(output: Tensor) -> Tensor:
    """Per image, whether the output names a class. −∞ is what log-softmax gives an impossible one."""
    return output.amax(1).abs() < torch.inf

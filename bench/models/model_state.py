"""A model's complete state, and the logits that a rebuilt model must reproduce."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from bench.devices.hardware import device_name
from bench.devices.precision import full_float32
from bench.draws import Draws
from bench.models.as_given import as_it_predicts
from bench.models.outputs import without_masks
from bench.models.randomness import seed_generators
from bench.models.unregistered import PREFIXES, collect_unregistered, restore_scalars, restore_unregistered

PROBE_IMAGE_COUNT = 5
MAX_PROBE_CLASSES = 100
SAME_DEVICE_TOLERANCE, OTHER_DEVICE_TOLERANCE = 1e-3, 5e-2
"""Of the median image's largest logit error, relative to the range of the logits."""

Probe = dict[str, Any]


def make_probe_images(shape: list[int], device: torch.device, seed: int = 0) -> Tensor:
    """Return fixed images that have both coarse and fine structure."""
    draws = Draws.seeded(seed, torch.arange(PROBE_IMAGE_COUNT))
    coarse = nn.functional.interpolate(draws.uniform(shape[0], 4, 4), size=shape[1:])
    return (0.8 * coarse + 0.2 * draws.uniform(*shape)).to(device)


def capture_state(model: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """Return the state dict plus the unregistered tensors, without those that cache the last input's activations."""
    state = dict(model.state_dict())
    _compute_logits(model, images)
    if not (before := {name: value.clone() for name, value in collect_unregistered(model).items()}):
        return state
    _compute_logits(model, 1 - images, seed=1)
    after = collect_unregistered(model)
    return state | {name: value for name, value in before.items() if name in after and _is_equal(value, after[name])}


def load_state(model: nn.Module, state: Mapping[str, Tensor], images: Tensor) -> None:
    """Load the result of `capture_state`. `images` are used if the model creates attributes in its first pass."""
    model.load_state_dict({name: value for name, value in state.items() if not name.startswith(PREFIXES)})
    if restore_unregistered(model, state, images.device):
        _compute_logits(model, images)
        restore_unregistered(model, state, images.device)
        restore_scalars(model, state)  # After the first pass, which a restored flag might otherwise skip.


def record_probe(model: nn.Module, images: Tensor) -> Probe | None:
    """Return the logits for `images` and the conditions under which they repeat, or None if they never do."""
    logits = _compute_logits(model, images)
    if not _are_close(_compute_logits(model, images), logits, SAME_DEVICE_TOLERANCE):
        return None
    is_random = not _are_close(_compute_logits(model, images, seed=1), logits, SAME_DEVICE_TOLERANCE)
    rounded = [[float(f"{value:.6g}") for value in row] for row in logits.tolist()]
    return {"logits": rounded, "is_random": is_random, "environment": _describe_environment(images.device)}


def matches_probe(
    model: nn.Module, images: Tensor, probe: Probe | None, min_tolerance: float = SAME_DEVICE_TOLERANCE
) -> bool:
    if probe is None:
        return True
    is_same_environment = probe["environment"] == _describe_environment(images.device)
    if probe["is_random"] and not is_same_environment:
        return True  # Another device's generator draws other numbers.
    tolerance = min_tolerance if is_same_environment else OTHER_DEVICE_TOLERANCE
    return _are_close(_compute_logits(model, images), torch.tensor(probe["logits"]), tolerance)


def _describe_environment(device: torch.device) -> list[str]:
    return [device_name(device), torch.backends.cpu.get_cpu_capability(), str(torch.__version__)]


def _compute_logits(model: nn.Module, images: Tensor, seed: int = 0) -> Tensor:
    with as_it_predicts(model), torch.no_grad(), full_float32():
        seed_generators(seed)
        return without_masks(model(images.clone()))[:, :MAX_PROBE_CLASSES].float().nan_to_num().cpu()


def _are_close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    """The median ignores an image whose logits jump with rounding, as in a quantised network."""
    if actual.shape != expected.shape:
        return False
    max_error = tolerance * (expected.max() - expected.min()) + 1e-5 * expected.abs().max()
    return bool((actual - expected).abs().amax(1).median() <= max_error)


def _is_equal(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool(((first == second) | (first.isnan() & second.isnan())).all())

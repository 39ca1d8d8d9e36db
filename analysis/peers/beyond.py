"""The peers of stadv, recolor, l0, patch and rotation. Each returns which images it left correct, per size."""

import sys
from functools import cache
from importlib import import_module
from unittest.mock import MagicMock

import numpy as np
import torch
from torch import Tensor, nn

from analysis.peers.others import correct

NAMES = {
    "stadv": "perceptual-advex",
    "recolor": "perceptual-advex",
    "l0": "σ-zero (adv-lib)",
    "patch": "ART",
    "rotation": "foolbox",
}
IMAGES = dict.fromkeys(NAMES, 128) | {"recolor": 16, "patch": 16}
"""Those two peers take seconds for each image."""
UNNEEDED = (
    *(f"robustness{part}" for part in ("", ".datasets", ".attacker", ".model_utils", ".cifar_models.resnet")),
    *(f"advex_uar{part}" for part in ("", ".attacks", ".attacks.attacks", ".common", ".common.pyt_common")),
    *("perceptual_advex.datasets", "visdom"),
)
"""What the peers import, and these attacks do not use."""


@cache
def _imported(name: str):
    stubs = {module: MagicMock(__spec__=None) for module in UNNEEDED} | {"torchvision.models.utils": torch.hub}
    stubs = {module: stub for module, stub in stubs.items() if module not in sys.modules}
    sys.modules.update(stubs)
    try:
        return import_module(name)
    finally:
        for module in stubs:
            del sys.modules[module]


def correct_after(model: nn.Module, images: Tensor, labels: Tensor, name: str, ladder: list) -> np.ndarray:
    """Images × sizes. Like ours, it is spared the images that are misclassified as they are."""
    clean = correct(model, images, labels)
    rows, found = np.flatnonzero(clean), np.zeros((len(images), len(ladder)), bool)
    for batch in np.array_split(rows, -(-len(rows) // 128)):
        if name == "l0":
            found[batch] = _fewest_pixels(model, images[batch], labels[batch])[:, None] > np.array(ladder)
            continue
        for rung, eps in enumerate(ladder):
            attacked = ATTACKS[name](model, images[batch], labels[batch], eps)
            found[batch, rung] = correct(model, attacked, labels[batch])
    return np.logical_and.accumulate(found, 1)


def _stadv(model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    return _imported("perceptual_advex.attacks").StAdvAttack(model, bound=eps, num_iterations=100)(images, labels)


def _recolor(model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    return _imported("perceptual_advex.attacks").ReColorAdvAttack(model, bound=eps, num_iterations=100)(images, labels)


def _fewest_pixels(model: nn.Module, images: Tensor, labels: Tensor) -> np.ndarray:
    """σ-zero minimises the change, so one run serves the whole ladder."""
    attacked = _imported("adv_lib.attacks").sigma_zero(model, images, labels, num_steps=1000)
    changed = (attacked != images).any(1).sum((1, 2)).cpu().numpy()
    return np.where(correct(model, attacked, labels), np.inf, changed)


def _patch(model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    """One image at a time, with the square in the middle."""
    from art.attacks.evasion import AdversarialPatchPyTorch
    from art.estimators.classification import PyTorchClassifier

    side, scale, device = int(eps), eps / images.shape[3], "gpu" if images.is_cuda else "cpu"
    classifier = PyTorchClassifier(
        model,
        nn.CrossEntropyLoss(),
        images.shape[1:],
        model(images[:1]).shape[1],
        clip_values=(0, 1),
        device_type=device,
    )
    settings = {"rotation_max": 0.0, "scale_min": scale, "scale_max": scale, "learning_rate": 0.05, "max_iter": 100}
    settings |= {"patch_shape": (3, side, side), "patch_location": ((images.shape[3] - side) // 2,) * 2}
    settings |= {"patch_type": "square", "optimizer": "pgd", "targeted": False, "verbose": False}
    attacked = []
    for image, label in zip(images.cpu().numpy(), labels.cpu().numpy(), strict=True):
        attack = AdversarialPatchPyTorch(classifier, **settings)
        attack.generate(image[None], label[None])
        attacked.append(attack.apply_patch(image[None], scale=scale))
    return torch.from_numpy(np.concatenate(attacked)).to(images)


def _rotation(model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    import foolbox

    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=images.device)
    return foolbox.attacks.SpatialAttack(eps / 10, eps, 5, 31)(wrapped, images, labels)[0]


ATTACKS = {"stadv": _stadv, "recolor": _recolor, "patch": _patch, "rotation": _rotation}

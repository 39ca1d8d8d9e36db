"""AutoAttack, torchattacks and foolbox, in this project's units."""

import numpy as np
import torch
from torch import Tensor, nn

NORMS = {"linf": "Linf", "l2": "L2", "l1": "L1"}


def correct(model: nn.Module, attacked: Tensor, labels: Tensor) -> np.ndarray:
    with torch.no_grad():
        return (model(attacked).argmax(1) == labels).cpu().numpy()


def autoattack(model: nn.Module, images: Tensor, labels: Tensor, name: str, eps: float, batch: int = 128) -> np.ndarray:
    from pyautoattack import AutoAttack

    attack = AutoAttack(model, norm=NORMS[name], eps=eps / 255, version="standard", seed=0, device=images.device)
    attacked, _ = attack.run_standard_evaluation(images, labels, batch_size=batch)
    return correct(model, attacked, labels)


def torchattacks_apgd(model: nn.Module, images: Tensor, labels: Tensor, name: str, eps: float) -> np.ndarray:
    import torchattacks

    attack = torchattacks.APGD(model, norm=NORMS[name], eps=eps / 255, steps=100)
    attacked = torch.cat([attack(*batch) for batch in zip(images.split(128), labels.split(128), strict=True)])
    return correct(model, attacked, labels)


def foolbox_pgd(model: nn.Module, images: Tensor, labels: Tensor, name: str, eps: float) -> np.ndarray:
    import foolbox

    attack = {"linf": foolbox.attacks.LinfPGD, "l2": foolbox.attacks.L2PGD}[name](steps=100)
    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=images.device)
    batches = zip(images.split(128), labels.split(128), strict=True)
    return correct(model, torch.cat([attack(wrapped, *batch, epsilons=eps / 255)[1] for batch in batches]), labels)

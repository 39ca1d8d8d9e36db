"""AutoAttack (Croce and Hein 2020), run by the package `pyautoattack` on the user's own model."""

from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor

from bench.attacks.base import Attack, Batch, Budget, Trial
from bench.distortions.base import Distortion
from bench.distortions.pixel_norms import PixelNorm
from bench.distortions.sets import per_image
from bench.errors import require
from bench.models.randomness import seed_generators
from bench.units import GREY_LEVELS

NORMS = {"linf": "Linf", "l2": "L2", "l1": "L1"}
PACKAGES_BATCH = 250
FEWEST_CLASSES = 4
"""Its targeted loss divides by the spread of the four largest logits."""
SHARED_DRAW_TRIALS = 16


@dataclass(frozen=True)
class AutoAttack(Attack):
    """The version `standard` at each rung, on the images that are robust there.

    A random model gets `rand` and `standard` on all images, and the package's own count for whichever leaves fewer
    correct. `rand` alone has no targeted attack, so it overestimates the accuracy of a model with little noise.
    """

    seed: int = 0

    usual_steps = 0  # Its budget is its own.
    is_quoted_by_name = True

    def check_distortion(self, distortion: Distortion) -> None:
        require(
            type(distortion) is PixelNorm,
            f"AutoAttack is defined for the columns linf, l2 and l1, and not for {type(distortion).__name__}; add "
            "'columns=[linf,l2,l1]', and attack the others under protocol=standard",
        )
        require(
            find_spec("pyautoattack"),
            "protocol=autoattack needs the package pyautoattack: pip install pyautoattack, or this project's extra "
            "[autoattack]",
        )

    def expected_passes(self, distortion: Distortion, rungs: int, budget: Budget) -> float:
        return 2000 * rungs

    def run(self, trial: Trial, budget: Budget) -> None:
        require(
            trial.classes >= FEWEST_CLASSES,
            f"AutoAttack needs {FEWEST_CLASSES} classes, and this model has {trial.classes}; use protocol=standard",
        )
        for rung, eps in enumerate(trial.ladder.tolist()):
            if not (eps and len(indices := trial.survivors(rung))):
                continue
            batch, versions = (
                trial.batch(indices, rung),
                ["rand", "standard"] if trial.depends_on_luck else ["standard"],
            )
            results = [self._run_version(trial, batch, eps, version) for version in versions]
            attacked, predictions, version = min(results, key=lambda result: int((result[1] == batch.labels).sum()))
            if trial.depends_on_luck:
                trial.fast.use(f"autoattack-{version}")
            images, feasible = batch.threat.images, batch.threat.feasible
            change = (attacked - images).clamp(feasible.low, feasible.high)
            # Its examples may lie a rounding error outside the ball.
            latent = torch.where(per_image(feasible.contains(change), change), change, feasible.project(change))
            trial.propose_with_predictions(batch, latent, predictions)

    def _run_version(self, trial: Trial, batch: Batch, eps: float, version: str) -> tuple[Tensor, Tensor, str]:
        """Returns the package's `x_adv` and `y_adv`, and `version`."""
        import pyautoattack

        assert isinstance(trial.distortion, PixelNorm)
        images = batch.threat.images
        attack = pyautoattack.AutoAttack(
            trial.model,
            norm=NORMS[trial.distortion.norm],
            eps=eps / GREY_LEVELS,
            seed=self.seed,
            version=version,
            device=images.device,
        )
        for part in (attack.apgd_targeted, attack.fab):
            part.n_target_classes = min(part.n_target_classes, trial.classes - 1)
        if trial.depends_on_luck:
            if _shares_draws_within_batch(trial, images):
                # The package counts with get_logits. One draw for a whole batch could spare all of its images.
                attack.get_logits = lambda inputs: torch.cat([trial.model(image) for image in inputs.split(1)])
            seed_generators(self.seed)  # The package seeds only PyTorch, and only after its pass on the clean images.
        # trial.batch_size allows for network.draws passes at once, and the package makes one at a time.
        batch_size = min(PACKAGES_BATCH, 2 * trial.batch_size * trial.network.draws)
        attacked, predictions = attack.run_standard_evaluation(images, batch.labels, batch_size=batch_size)
        return attacked, predictions, version


def _shares_draws_within_batch(trial: Trial, images: Tensor) -> bool:
    """Whether two copies of an image in one batch always get the same output from a random model."""
    pair = images[:1].repeat(2, 1, 1, 1)
    outputs = (trial.model(pair) for _ in range(SHARED_DRAW_TRIALS))
    return all(torch.allclose(first, second, atol=1e-6) for first, second in outputs)

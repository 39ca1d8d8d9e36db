"""What the papers' attacks share: each rung on its own, a fixed number of steps, and the last iterate scored."""

from abc import abstractmethod

from bench.attacks.base import Attack, Batch, Budget, Trial
from bench.attacks.fixed_steps import FixedSteps
from bench.distortions.base import Distortion
from bench.errors import require

MOVED_HOOKS = {
    "published_step": "kang2019.step_length",
    "published_vertex": "kang2019.vertex",
    "published_solver": "ua2023.solver",
}


def refuse_moved_hooks(distortion: Distortion) -> None:
    for hook, successor in MOVED_HOOKS.items():
        require(
            not hasattr(distortion, hook),
            f"{type(distortion).__name__} defines {hook}, which is no longer called; register it with "
            f"bench.attacks.published.{successor} instead, as CHANGELOG.md shows",
        )


def require_a_ball(distortion: Distortion) -> None:
    refuse_moved_hooks(distortion)
    require(
        distortion.search is None,
        f"the papers' attacks take plain gradient steps, which are far too weak for {type(distortion).__name__}; use "
        "protocol=standard and train.recipe=standard for it",
    )


class PublishedAttack(Attack):
    seeks_worst_case = False
    scores_rungs_alone = True

    @abstractmethod
    def walk(self, batch: Batch, rung: int, classes: int, steps: int) -> FixedSteps: ...

    def check_distortion(self, distortion: Distortion) -> None:
        require_a_ball(distortion)

    def run(self, trial: Trial, budget: Budget) -> None:
        for rung in range(len(trial.ladder)):
            for batch in trial.batches(trial.survivors(rung), rung):
                latent, held_for = self.walk(batch, rung, trial.classes, budget.steps).run(trial, batch)
                trial.propose(batch.indices, batch.rungs, latent, held_for)

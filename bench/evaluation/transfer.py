"""The black-box check: examples that were made on one model, judged on another."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.attacks.base import Attack, Batch, Budget, Trial, own_search
from bench.attacks.fixed_steps import untargeted
from bench.devices.fast_path import FastPath
from bench.distortions.base import Distortion
from bench.draws import Draws
from bench.evaluation.checks import beaten
from bench.evaluation.ensemble import Ensemble
from bench.evaluation.evaluator import Evaluator, default_batch_size
from bench.evaluation.examples import NO_CLASS, predictions_of
from bench.evaluation.judge import Judge, evaluation_mode
from bench.evaluation.protocols import Protocol
from bench.evaluation.random_ledger import VERDICT
from bench.models.surrogate import Network, probe_size
from bench.store.transfers import TRANSFER_STRONGER, Transfer

USUAL_STEPS = 50


class ToTheEnd(Attack):
    """Untargeted PGD on every image at every rung.

    The search stops at the first misclassification, and an example so near one model's boundary seldom fools another.
    """

    usual_steps = USUAL_STEPS
    seeks_worst_case = False
    scores_rungs_alone = True

    def run(self, trial: Trial, budget: Budget) -> None:
        for rung in range(len(trial.ladder)):
            for batch in trial.batches(trial.survivors(rung), rung):
                trial.propose(batch.indices, batch.rungs, _latent(trial, batch, rung, budget.steps), budget.steps)


def _latent(trial: Trial, batch: Batch, rung: int, steps: int) -> Tensor:
    """Where gradient steps are too weak for a distortion, its own search raises the loss, as it does in training."""

    def loss(images: Tensor) -> Tensor:
        return F.cross_entropy(trial.network(images), batch.labels, reduction="none")

    own, draws = own_search(trial.distortion), batch.draws.fork(f"transfer {rung}")
    if own and (latent := own.for_training(batch.threat, loss, steps, draws)) is not None:
        return latent
    return untargeted(batch.threat, batch.labels, steps, draws).run(trial, batch)[0]


@dataclass
class Source:
    """Its examples pass through a ledger, so each is the real render of a feasible latent."""

    evaluator: Evaluator

    @classmethod
    def of(
        cls,
        model: Network,
        distortion: Distortion,
        ladder: list[float],
        seed: int,
        steps: int,
        fast: FastPath,
        batch_size: int | None,
    ) -> "Source":
        ensemble = Ensemble.of(Protocol("transfer", attacks=[(ToTheEnd(), {"steps": steps})], checks=False))
        return cls(Evaluator(model, distortion, ladder, ensemble, seed, fast, batch_size, keep_examples=True))

    def examples(self, images: Tensor, labels: Tensor, offset: int) -> Tensor:
        """Images × rungs × C×H×W, for the sample's images from `offset` on."""
        self.evaluator.chunk(images, labels, offset, None)
        return self.evaluator.examples.pop().images


def fooled_by(
    model: Network, examples: Tensor, labels: Tensor, draws: Draws, batch_size: int | None
) -> tuple[np.ndarray, bool]:
    """Images × rungs, and whether the model is random. `labels` are on its device."""
    first = examples[:, 0].to(labels.device)
    judge = Judge(model, batch_size or default_batch_size(first, FastPath()))
    with evaluation_mode(model):
        is_random = judge.vet(first[: min(judge.batch_size, probe_size(first.shape))].nan_to_num()).is_random
        predictions = []
        for images in (each.to(labels.device).contiguous() for each in examples.unbind(1)):
            output = judge.on_own_draws(images, draws.fork(VERDICT)) if is_random else judge(images)
            predictions.append(predictions_of(images, output))
    found = torch.stack(predictions, 1)
    # An attack that failed on the source says nothing of the target.
    return ((found != labels.cpu()[:, None]) & (found != NO_CLASS)).numpy(), is_random


def as_fact(
    source: str,
    source_weights: str,
    steps: int,
    fooled: np.ndarray,
    clean: np.ndarray,
    survived: np.ndarray,
    counts: bool,
    source_model: str = "",
) -> Transfer:
    """`clean` and `survived` are the target's cell. Unless the breaks `count`, only the totals are kept."""
    robust = clean[:, None] & ~np.logical_or.accumulate(fooled, axis=1)
    newly = survived & ~robust & clean[:, None] & counts
    breaks = [[int(place), int(newly[place].argmax())] for place in np.flatnonzero(newly.any(1))]
    flags = [TRANSFER_STRONGER] * beaten(len(breaks), int(survived.any(1).sum()))
    return Transfer(source, source_weights, steps, robust.sum(0).tolist(), breaks, flags, source_model)

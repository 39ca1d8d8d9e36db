"""Finds each image's breaking point on the ladder.

An image starts at its highest robust rung. As soon as it seems misclassified it carries its latent to the rung below,
so rungs that break cost a few steps, and only the first that holds gets the whole budget. Each image moves through the
schedule at its own pace, and one that finishes gives its place in the batch to the next.

The search does not wait for verdicts, which it asks for in bulk. Where one goes against it, it comes back to that rung.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bench.attacks.base import VERDICT_BATCHES, Attack, Batch, Budget, Trial, own_search
from bench.attacks.fixed_steps import untargeted
from bench.attacks.local_search import breaks_came_late
from bench.attacks.search.descent import LOWER_RUNG_STEPS, Descent, Ending, Setup, step, turn
from bench.attacks.search.schedule import ESCALATION, POLISH, Strategy, schedule, strategy_for
from bench.devices.loops import joined, taken
from bench.distortions.base import Distortion
from bench.models.surrogate import Surrogate

RANDOM_RENDER_STEPS, RANDOM_MODEL_STEPS = 100, 50
CLEAR_MARGIN = 0.4
"""Of the network's noise, which is its largest error. Verdicts go against hardly any margin above that."""


@dataclass(frozen=True)
class Search(Attack):
    escalated: bool = False
    """Open with other losses and step sizes, for a model on which the usual ones have failed."""

    version = 2
    usual_steps = 300

    def expected_passes(self, distortion: Distortion, rungs: int, budget: Budget) -> float:
        """For a model on which about two images in three survive the first rung."""
        if own := own_search(distortion):
            return own.expected_passes(distortion, rungs, budget)
        lower = budget.min_steps if budget.every_rung else 0 if distortion.nested else LOWER_RUNG_STEPS
        return 20 + 0.7 * budget.min_steps + lower * rungs / 3

    def check_distortion(self, distortion: Distortion) -> None:
        if own := own_search(distortion):
            own.check_distortion(distortion)

    def run(self, trial: Trial, budget: Budget) -> None:
        if own := own_search(trial.distortion):
            own.run(trial, budget)
        else:
            self.by_gradient_steps(trial, budget)

    def by_gradient_steps(self, trial: Trial, budget: Budget, strategy: Strategy | None = None) -> None:
        for network in (trial.network, *trial.network.others):
            if trial.distortion.random_render:
                _on_unseen_draws(trial, network, max(budget.min_steps, RANDOM_RENDER_STEPS))
            elif trial.depends_on_luck:
                _on_unseen_draws(trial, network, max(budget.min_steps, RANDOM_MODEL_STEPS))
                _on_the_mean_model(trial, network, max(budget.min_steps, 2 * RANDOM_MODEL_STEPS))
            elif len(indices := trial.survivors()):
                _LadderSearch(trial, self._setup(trial, network, indices[:1], budget, strategy)).run(indices)
            if trial.distortion.random_render and network.draws == 1:
                return  # Another view's candidate would be another chance of a lucky draw.

    def _setup(
        self, trial: Trial, network: Surrogate, example: Tensor, budget: Budget, strategy: Strategy | None
    ) -> Setup:
        top = trial.batch(example, len(trial.ladder) - 1)
        strategy = strategy or strategy_for(top.threat)
        # Lower rungs are skipped only on evidence, since a new distortion claims to be nested by default.
        skips = trial.distortion.nested and not budget.every_rung
        skips = skips and (len(trial.ladder) == 1 or top.threat.is_nested(trial.ladder[:1], top.draws))
        strategy = replace(strategy, opening=ESCALATION) if self.escalated else strategy
        stages = schedule(strategy, max(budget.steps, budget.min_steps), example.device)
        least = max(budget.min_steps, strategy.min_steps)
        # A few more images in its batch cost a GPU nothing, and coming back for a refused one leaves it idle.
        clear_margin = network.noise * (1.0 if trial.fast.graphs else CLEAR_MARGIN)
        return Setup(network, stages, least, budget.every_rung, skips, clear_margin)


def _on_unseen_draws(trial: Trial, network: Surrogate, steps: int) -> None:
    """For a random render or model, where stopping at the first misclassification would only pick lucky draws."""
    for rung in range(len(trial.ladder)):
        for batch in trial.batches(trial.survivors(rung), rung):
            latent, _ = untargeted(batch.threat, batch.labels, steps, batch.draws.fork(rung)).run(trial, batch, network)
            trial.propose(batch.indices, batch.rungs, latent, steps)


def _on_the_mean_model(trial: Trial, network: Surrogate, steps: int) -> None:
    """The search's own stages, to their end, so that a little noise buys a model no weaker attack."""
    for rung in range(len(trial.ladder)):
        for batch in trial.batches(trial.survivors(rung), rung):
            setup = Setup(network, schedule(strategy_for(batch.threat), steps, batch.rungs.device), steps, True)
            state = Descent.of(batch, trial.ladder, network, None, torch.zeros_like(batch.rungs), is_retry=True)
            state = trial.repeat(_turn_and_step, state, steps, setup)
            trial.propose(batch.indices, batch.rungs, state.best, steps)


def _turn_and_step(state: Descent, setup: Setup) -> Descent:
    return step(turn(state, setup), setup)


class _LadderSearch:
    def __init__(self, trial: Trial, setup: Setup) -> None:
        self.trial, self.setup = trial, setup
        self._endings = trial.ladder.new_zeros(*trial.robust().shape, len(Ending._fields), dtype=torch.int64)
        self.cells = Ending(*self._endings.unbind(2))
        """Images × rungs: how each image last left each rung."""
        self._pending: list[tuple[Tensor, Tensor]] = []

    def run(self, indices: Tensor) -> None:
        trial, attempt = self.trial, 0
        while len(indices):
            self._descend(indices, attempt)
            if self.setup.network.noise:
                self._finish_in_float32(self._at_highest_rung(self.cells.near > 0))
            indices, attempt = self._at_highest_rung(self.cells.exhausted == 0), attempt + 1

        after = self.cells.broke_after.masked_fill(trial.robust(), 0)
        lowest = after.gather(1, (after > 0).byte().argmax(1, keepdim=True))
        if breaks_came_late(lowest, self.setup.schedule.steps):
            trial.report_unconverged()

    def _at_highest_rung(self, cells: Tensor) -> Tensor:
        """The survivors whose highest robust rung is among the `cells`."""
        rungs = self.trial.highest_rungs()
        return (cells.gather(1, rungs.clamp(min=0)[:, None])[:, 0] & (rungs >= 0)).nonzero().flatten()

    def _descend(self, waiting: Tensor, attempt: int) -> None:
        trial, setup, rungs = self.trial, self.setup, self.trial.highest_rungs()
        round_steps = math.gcd(trial.fast.round_steps, setup.schedule.steps)
        states: list[Descent] = []
        live = idle_passes = 0
        while live or len(waiting):
            if len(waiting) and live < trial.batch_size:
                entering, waiting = waiting[: trial.batch_size - live], waiting[trial.batch_size - live :]
                states.append(self._entering(trial.batch(entering, rungs[entering]), attempt))
                states, live = [trial.repeat(turn, joined(states), 1, setup)], live + len(entering)
            state = trial.repeat(turn, trial.repeat(step, states[0], round_steps, setup), 1, setup)
            count, pixels = len(state.ended), math.prod(state.batch.threat.images.shape[2:])
            idle_passes += round_steps * (trial.fast.padded(count, trial.batch_size) - live)
            if len(ended := state.ended.nonzero().flatten()):
                self._await_verdicts(*taken((state.ending, state.best), ended))
                live = int((state.batch.rungs >= 0).sum())
            # Finished images ride along until others want their places, or a smaller batch pays.
            if 0 < live < count and (
                len(waiting) or trial.fast.shrinks(count, live, trial.batch_size, idle_passes * pixels)
            ):
                state, idle_passes = taken(state, (state.batch.rungs >= 0).nonzero().flatten()), 0
            states = [state] if live else []
        self._ask_for_verdicts()

    def _entering(self, batch: Batch, attempt: int) -> Descent:
        batch = batch._replace(draws=batch.draws.fork(attempt or "search"))
        latent, spent = (
            self.trial.strongest(batch.indices) if attempt else None,
            self.cells.spent[batch.indices].amax(1),
        )
        return Descent.of(batch, self.trial.ladder, self.setup.network, latent, spent, is_retry=attempt > 0)

    def _await_verdicts(self, endings: Tensor, latent: Tensor) -> None:
        if sum(len(each) for each, _ in self._pending) + len(endings) > VERDICT_BATCHES * self.trial.batch_size:
            self._ask_for_verdicts()
        self._pending.append((endings, latent))

    def _ask_for_verdicts(self) -> None:
        endings, latent = joined(self._pending)
        ending, self._pending = Ending(*endings.unbind(1)), []
        if self.setup.network is self.trial.network:  # What another view lacks says nothing of the model.
            self.trial.report(ending.indices, failed=ending.failed > 0, flat=ending.flat > 0)
        self.trial.propose(ending.indices, ending.rungs, latent, ending.spent)
        self._endings[ending.indices, ending.rungs] = endings

    def _finish_in_float32(self, near_misses: Tensor) -> None:
        trial, stage = self.trial, schedule(POLISH, POLISH.min_steps, near_misses.device)
        setup = Setup(trial.network.exact, stage, stage.steps, every_rung=True)
        for batch in trial.batches(near_misses, trial.highest_rungs()[near_misses]):
            spent = self.cells.spent[batch.indices].amax(1)
            state = Descent.of(batch, trial.ladder, setup.network, trial.strongest(batch.indices), spent, is_retry=True)
            state = trial.repeat(step, state, stage.steps, setup)
            trial.propose(batch.indices, batch.rungs, state.best, spent + state.needed)
        self.cells.near.zero_()

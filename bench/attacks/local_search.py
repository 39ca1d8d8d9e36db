"""The loop of a search that keeps each image's best latent, and stops for that image as soon as it is broken."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bench.attacks.base import Attack, Batch, Budget, Trial
from bench.attacks.losses import gaps
from bench.devices.loops import taken
from bench.distortions.sets import per_image
from bench.draws import Draws
from bench.models.surrogate import Network, Surrogate

LATE_SHARE = 0.05
"""Of the breaks, how many may come in the last tenth of the steps. One always may."""
FAILED = torch.finfo(torch.float32).max
"""The margin of a latent at which the model gave NaN. It beats every real one, so the failure is not passed over."""
LEAST_MARGIN = 1e-4
"""A search stops only beyond it, since float32's own rounding could turn the verdict on a smaller one."""


class Point(NamedTuple):
    """Where a search is, for each image of a batch."""

    batch: Batch
    best: Tensor
    margin: Tensor
    """Of the best latent: the largest wrong logit minus the true one."""
    step: Tensor
    memory: Any
    """The search's own nest of tensors."""

    def draws(self, steps: int) -> Draws:
        """For this step at this rung."""
        return self.batch.draws.fork(self.batch.rungs * steps + self.step)

    def offered(self, latent: Tensor, margin: Tensor) -> "Point":
        """With the latent as the best, where its margin is larger."""
        margin = margin.nan_to_num(FAILED, posinf=torch.inf, neginf=-torch.inf)
        better = margin > self.margin
        best = torch.where(per_image(better, latent), latent, self.best)
        return self._replace(best=best, margin=torch.where(better, margin, self.margin))


class LocalSearch(Attack):
    """Attacks each image's highest robust rung, and goes down the ladder while it breaks."""

    every_rung = False
    """Go up the ladder instead, for a search that may find at a small size what it misses at a larger one."""
    is_a_check = False
    """It follows a stronger attack, whose best tries it leaves alone, and says nothing of convergence."""

    @abstractmethod
    def move(self, point: Point, network: Network, steps: int) -> Point:
        """One step of `steps`. It reads nothing on the host, so that a GPU can run it as a graph."""

    def memory(self, batch: Batch, latent: Tensor, network: Network) -> Any:
        return ()

    def first_latent(self, trial: Trial, batch: Batch) -> Tensor:
        return batch.threat.start(batch.draws)

    def steps(self, budget: Budget) -> int:
        return budget.steps

    def is_hopeless(self, point: Point, done: int, budget: Budget) -> Tensor | bool:
        """Which images need no more steps than the `done` ones."""
        return False

    def views(self, trial: Trial) -> list[Surrogate]:
        return [trial.network, *trial.network.others]

    def run(self, trial: Trial, budget: Budget) -> None:
        for network in self.views(trial):
            _Run(self, trial, budget, network).attack()


def margin_at(network: Network, batch: Batch, latent: Tensor) -> Tensor:
    return gaps(network(batch.threat.render(latent)), batch.labels).amax(1)


def breaks_came_late(steps_needed: Tensor, steps: int) -> bool:
    """`steps_needed` is 0 for an image that held."""
    breaks, late = torch.stack([steps_needed > 0, steps_needed > 0.9 * steps]).flatten(1).sum(1).tolist()
    return late > max(1, LATE_SHARE * breaks)


class _Run:
    def __init__(self, search: LocalSearch, trial: Trial, budget: Budget, network: Surrogate) -> None:
        self.search, self.trial, self.budget, self.network = search, trial, budget, network
        self.steps = search.steps(budget)
        self.spent = torch.zeros_like(trial.highest_rungs())
        self.broke_after = torch.zeros_like(self.spent)

    def attack(self) -> None:
        trial = self.trial
        if self.search.every_rung or self.budget.every_rung or trial.depends_on_luck:
            for rung in range(len(trial.ladder)):
                for batch in trial.batches(trial.survivors(rung), rung):
                    self._attack(batch, self.search.first_latent(trial, batch), self.network)
        else:
            self._descend(trial.survivors())
        if not self.search.is_a_check and breaks_came_late(self.broke_after, self.steps):
            trial.report_unconverged()

    def _descend(self, indices: Tensor) -> None:
        trial, carried = self.trial, None
        while len(indices):
            found = []
            for number, batch in enumerate(trial.batches(indices, trial.highest_rungs()[indices])):
                latent = carried[number] if carried else self.search.first_latent(trial, batch)
                broke, latent = self._attack(batch, latent, self.network)
                found.append(taken((batch.indices, latent), (broke & (batch.rungs > 0)).nonzero().flatten()))
            indices, latents = map(torch.cat, zip(*found, strict=True))
            carried = latents.split(trial.batch_size)

    def _attack(self, batch: Batch, latent: Tensor, network: Surrogate) -> tuple[Tensor, Tensor]:
        latent, margin, needed = self._searched(batch, batch.threat.feasible.project(latent), network)
        self.spent[batch.indices] += needed
        if network.exact is self.trial.network.exact:  # What another view lacks says nothing of the model.
            self.trial.report(batch.indices, failed=margin == FAILED, flat=torch.zeros_like(needed, dtype=torch.bool))
        spent, is_best_try = self.spent[batch.indices], not self.search.is_a_check
        broke = self.trial.propose(batch.indices, batch.rungs, latent, spent, best_try=is_best_try)
        self.broke_after[batch.indices] = torch.where(broke, needed.clamp(min=1), self.broke_after[batch.indices])
        # Where rounding made an image seem broken, its search was cut short.
        if network.noise and len(refused := (~broke & (margin > network.noise)).nonzero().flatten()):
            broke[refused], latent[refused] = self._attack(*taken((batch, latent), refused), network.exact)
        return broke, latent

    def _searched(self, batch: Batch, latent: Tensor, network: Surrogate) -> tuple[Tensor, Tensor, Tensor]:
        """Each image's best latent, its margin, and the steps that it took."""
        trial, search, zero = self.trial, self.search, torch.zeros_like(batch.rungs)
        batch = batch._replace(draws=batch.draws.fork("queries"))
        point = Point(batch, latent, margin_at(network, batch, latent), zero, search.memory(batch, latent, network))
        state = _State(point, torch.arange(len(latent), device=latent.device), zero, zero != 0)
        results = latent.clone(), point.margin.clone(), zero.clone()
        # A random model would be fooled by a lucky draw, so it is searched to the end.
        goal = torch.inf if trial.depends_on_luck else max(network.noise, LEAST_MARGIN)
        idle_passes, pixels = 0, math.prod(batch.threat.images.shape[2:])

        def keep_results() -> None:
            for result, values in zip(results, (state.point.best, state.point.margin, state.needed), strict=True):
                result[state.place] = values

        for done in range(0, self.steps, trial.fast.round_steps):
            ended = state.ended | (state.point.margin > goal) | search.is_hopeless(state.point, done, self.budget)
            if not len(live := (~ended).nonzero().flatten()):
                break
            state, count = state._replace(ended=ended), len(ended)
            steps = min(trial.fast.round_steps, self.steps - done)
            idle_passes += steps * (count - len(live))
            if trial.fast.shrinks(count, len(live), trial.batch_size, idle_passes * pixels):
                keep_results()
                state, idle_passes = taken(state, live), 0
            state = trial.repeat(_step, state, steps, search, network, self.steps)
        keep_results()
        return results


class _State(NamedTuple):
    point: Point
    place: Tensor
    needed: Tensor
    ended: Tensor
    """It only rides along, and what it finds is dropped, so that no image depends on its batch."""


def _step(state: _State, search: LocalSearch, network: Network, steps: int) -> _State:
    before, moved = state.point, search.move(state.point, network, steps)
    kept = before.offered(moved.best, moved.margin.masked_fill(state.ended, -torch.inf))
    point = moved._replace(best=kept.best, margin=kept.margin, step=before.step + 1)
    return state._replace(point=point, needed=state.needed + ((before.margin <= 0) & ~state.ended))

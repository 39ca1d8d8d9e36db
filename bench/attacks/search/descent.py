"""What the search does to a batch: a step, and between rounds of steps a turn.

Both are functions of tensors alone, so a GPU runs each as a graph. Neither reads a value on the host.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.attacks.base import Batch
from bench.attacks.losses import gaps, soft_margin
from bench.attacks.search.schedule import Schedule
from bench.attacks.step import gradient_at, with_momentum
from bench.devices.loops import only_where
from bench.distortions.sets import per_image
from bench.distortions.sizes import MOST_RUNGS
from bench.distortions.threat import Threat
from bench.models.surrogate import Surrogate

LOWER_RUNG_STEPS = 25
"""For each rung below the highest surviving one, where the sets are not nested."""
FINISHED = -1


class Setup(NamedTuple):
    """What holds for all the images of a search."""

    network: Surrogate
    schedule: Schedule
    min_steps: int
    every_rung: bool
    skips_lower_rungs: bool = False
    """Those below one that holds."""
    clear_margin: float = 0.0


class Ending(NamedTuple):
    """How an image left a rung. Its best latent there awaits the verdict."""

    indices: Tensor
    rungs: Tensor
    spent: Tensor
    broke_after: Tensor
    """The steps at this rung, if the search saw it break, and else 0."""
    exhausted: Tensor
    """The rung had its whole budget."""
    near: Tensor
    failed: Tensor
    flat: Tensor


class Descent(NamedTuple):
    batch: Batch
    """Its rungs are where the images are being attacked, or `FINISHED`."""
    sizes: Tensor
    """The ladder, for each image."""
    latent: Tensor
    velocity: Tensor
    best: Tensor
    best_margin: Tensor
    clean_gaps: Tensor
    closest: Tensor
    """Per class, the best margin seen at this rung."""
    ignored: Tensor
    """The classes that this stage does not help."""
    tried: Tensor
    clock: Tensor
    """Steps taken at this rung."""
    needed: Tensor
    """Those of them that began with the image unbroken."""
    flat_steps: Tensor
    spent: Tensor
    """Steps needed at the rungs above."""
    health: Tensor
    """0, until a step meets a value that is not finite."""
    unstarted: Tensor
    """It has no latent yet."""
    at_highest: Tensor
    """No rung above has held."""
    is_retry: Tensor
    """It has come back for this rung alone, and stays for its whole budget even if it seems broken."""
    begun_at: Tensor
    """The clock at the last turn, so that a second turn begins no stage again."""
    ended: Tensor
    """It left a rung at the last turn."""
    ending: Tensor
    """How, as the columns of an `Ending`."""

    @classmethod
    def of(
        cls, batch: Batch, ladder: Tensor, network: Surrogate, latent: Tensor | None, spent: Tensor, is_retry: bool
    ) -> "Descent":
        clean_gaps = gaps(network(batch.threat.images), batch.labels)
        zero, nobody = torch.zeros_like(batch.rungs), torch.zeros_like(clean_gaps, dtype=torch.bool)
        no, yes = zero != 0, zero == 0
        best = batch.threat.images.new_zeros(len(zero), *batch.threat.feasible.shape) if latent is None else latent
        return cls(
            batch,
            # At one width, so that the same graphs serve any ladder.
            sizes=F.pad(ladder, (0, MOST_RUNGS - len(ladder))).expand(len(zero), -1),
            latent=best,
            velocity=torch.zeros_like(best),
            best=best,
            best_margin=torch.full_like(batch.threat.eps, -torch.inf),
            clean_gaps=clean_gaps,
            closest=clean_gaps,
            ignored=nobody.scatter(1, batch.labels[:, None], True),
            tried=nobody,
            clock=zero,
            needed=zero,
            flat_steps=zero,
            spent=spent,
            health=torch.zeros_like(batch.threat.eps),
            unstarted=yes if latent is None else no,
            at_highest=yes,
            is_retry=yes if is_retry else no,
            begun_at=zero - 1,
            ended=no,
            ending=zero[:, None].expand(-1, len(Ending._fields)),
        )


def step(state: Descent, setup: Setup) -> Descent:
    threat, labels, latent = state.batch.threat, state.batch.labels, state.latent
    size, softness, inflation, shrinks, _ = setup.schedule.moves[state.clock].unbind(1)
    if setup.schedule.inflates:
        threat = replace(threat, eps=threat.eps * inflation)
        latent = only_where(shrinks > 0, _projected, (threat, latent), latent)
    gradient = gradient_at(setup.network, threat, latent, partial(soft_margin, labels, state.ignored, softness))
    moved, velocity = with_momentum(
        threat.feasible, latent, gradient.direction, state.velocity, per_image(size, latent)
    )

    margins = gaps(gradient.logits, labels)
    if setup.schedule.inflates:
        margins.masked_fill_(inflation[:, None] > 1, -torch.inf)  # A point in an inflated set proves nothing.
    margin = margins.amax(1)
    # The first step always counts, since the best so far belongs to the rung above.
    improved = (margin > state.best_margin) | (state.clock == 0)
    return state._replace(
        latent=moved,
        velocity=velocity,
        best=torch.where(per_image(improved, latent), latent, state.best),
        best_margin=torch.fmax(state.best_margin, margin),
        closest=torch.fmax(state.closest, margins),
        clock=state.clock + 1,
        needed=state.needed + (state.best_margin < 0),
        flat_steps=state.flat_steps + (gradient.slope == 0),
        health=state.health.add(gradient.slope, alpha=0),
    )


def _projected(given: tuple[Threat, Tensor]) -> Tensor:
    return given[0].feasible.project(given[1])


def turn(state: Descent, setup: Setup) -> Descent:
    """Moves on the images that seem broken or whose budget is spent, and begins the stages that are due."""
    state = _settled(state, setup)
    is_new = state.ended | (state.clock != state.begun_at)
    due = setup.schedule.stages[state.clock, 0] & is_new & (state.batch.rungs >= 0)
    given = state.batch, state.best, state.clock, state.unstarted, state.closest, state.tried
    latent, ignored, tried = only_where(due, partial(_begun, setup), given, (state.latent, state.ignored, state.tried))
    return state._replace(
        latent=latent,
        velocity=state.velocity.masked_fill(per_image(due, latent), 0),
        ignored=ignored,
        tried=tried,
        unstarted=torch.zeros_like(due),
        begun_at=state.clock,
    )


def _settled(state: Descent, setup: Setup) -> Descent:
    batch, clock, margin, schedule = state.batch, state.clock, state.best_margin, setup.schedule
    enough = clock >= setup.min_steps
    if not (setup.every_rung or setup.skips_lower_rungs):
        enough = torch.where(state.at_highest, enough, clock >= LOWER_RUNG_STEPS)
    close = margin > schedule.moves[clock, 4] * (state.clean_gaps.amax(1) - margin)
    spent = (clock == schedule.steps) | (schedule.stages[clock, 0] & enough & ~close)
    failed = state.health.isnan()
    # While there are steps left, a margin must be clear of the network's rounding: they cost less than a refusal.
    broken = (margin >= ~spent * setup.clear_margin) | failed
    ends = (spent | (broken & ~state.is_retry)) & (clock > 0) & (batch.rungs >= 0)
    total = state.spent + state.needed
    flat = (2 * state.flat_steps > clock) & (batch.threat.eps > 0) & spent
    exhausted, near = spent & state.at_highest, margin > -setup.network.noise
    ending = Ending(batch.indices, batch.rungs, total, state.needed * broken, exhausted, near, failed, flat)

    stops = state.is_retry | ~broken if setup.skips_lower_rungs else state.is_retry
    rungs = (batch.rungs - ends.long()).masked_fill_(ends & stops, FINISHED)
    # A finished image may ride along as padding, and its clock must stay within the schedule.
    anew = ends | (rungs < 0)
    eps = state.sizes.gather(1, rungs.clamp(min=0)[:, None])[:, 0]
    return state._replace(
        batch=batch._replace(rungs=rungs, threat=replace(batch.threat, eps=eps)),
        best_margin=margin.masked_fill(anew, -torch.inf),
        closest=torch.where(anew[:, None], state.clean_gaps, state.closest),
        tried=state.tried.masked_fill(anew[:, None], False),
        clock=clock.masked_fill(anew, 0),
        needed=state.needed.masked_fill(anew, 0),
        flat_steps=state.flat_steps.masked_fill(anew, 0),
        spent=torch.where(anew, total, state.spent),
        at_highest=torch.where(anew, broken, state.at_highest),
        ended=ends,
        ending=torch.stack(ending, 1),
    )


def _begun(setup: Setup, given: tuple[Batch, Tensor, Tensor, Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The latent, the ignored and the tried classes with which each image begins its stage."""
    (batch, best, clock, unstarted, closest, tried), schedule = given, setup.schedule
    _, restarts, aims_at_one, aims_at_untried = schedule.stages[clock, :, None].unbind(1)
    starting = batch.threat, batch.draws, batch.rungs * schedule.steps + clock
    latent = batch.threat.feasible.project(only_where(restarts[:, 0] | unstarted, _random_start, starting, best))

    count, truth = closest.shape[1] - 1, batch.labels[:, None]
    tried = tried & (tried.sum(1, keepdim=True) < count)
    # A ruled-out target has −∞, so the floor keeps the true class last.
    closeness = closest.masked_fill(tried & aims_at_untried, -torch.inf).clamp_(min=torch.finfo(closest.dtype).min)
    ranked = closeness.scatter_(1, truth, -torch.inf).argsort(dim=1, descending=True, stable=True)
    target = ranked.gather(1, schedule.ranks[clock, None].clamp_(max=count - 1))
    chosen = torch.zeros_like(tried).scatter_(1, target, True)
    return latent, (aims_at_one & ~chosen).scatter_(1, truth, True), tried | (chosen & aims_at_one)


def _random_start(given: tuple) -> Tensor:
    threat, draws, label = given
    return threat.distortion.start(threat.feasible, draws.fork(label))

"""Checks on a measurement. Each tries to show that the attack was too weak, and what it breaks counts as broken."""

from dataclasses import replace

import torch
from torch import Tensor

from bench.attacks.base import Budget
from bench.attacks.gradient_free import GradientFree
from bench.attacks.random_points import RandomPoints
from bench.attacks.search.attack import Search
from bench.attacks.smoothed import Smoothed
from bench.evaluation import slopes
from bench.evaluation.ensemble import Budgeted
from bench.evaluation.ledger import Ledger
from bench.evaluation.slopes import Slope
from bench.evaluation.trial import AttackRunner

SAMPLE = 32
TOLERATED = 1
"""Of `SAMPLE` survivors, how many a weaker attack may break by chance."""
RANDOM_IMAGES, RANDOM_POINTS = 64, 3
QUERIES = 40
UNBOUNDED_IMAGES = 8
FLAT_SHARE = 0.02
SMOOTHED_STEPS, DETOUR_STEPS = 32, 200
MISLEADING = "misleading_gradient"
ESCALATED_STEPS, ESCALATED_QUERIES = 400, 500
LONGER = (2, 4)
"""While breaks still come late, the escalated search runs again for so many times its steps."""


def beaten(broken: int, survivors: int) -> bool:
    return broken > TOLERATED and broken * SAMPLE > TOLERATED * survivors


def _beaten_from(before: Tensor, after: Tensor) -> bool:
    """Both count the robust rungs of each image."""
    return beaten(*torch.stack([(before - after).sign().sum(), before.count_nonzero()]).tolist())


def _survivors(ledger: Ledger) -> Tensor:
    return ledger.robust()[:, 0].nonzero().flatten()


def gradient_flags(ledger: Ledger) -> set[str]:
    """What the attacks' own gradients showed. It costs nothing, so every chunk and protocol has it."""
    surviving = ledger.robust().any(1)
    failed, flat, survivors = torch.stack([ledger.failed(), ledger.flat() & surviving, surviving]).sum(1).tolist()
    return {flag for flag, fails in (("non_finite", failed), ("zero_gradient", flat > FLAT_SHARE * survivors)) if fails}


def random_sample(runner: AttackRunner, ledger: Ledger, label: str) -> tuple[Tensor, bool]:
    """What the first images survive of random points alone, and whether those points beat the attack."""
    indices = torch.arange(min(RANDOM_IMAGES, len(ledger.labels)), device=ledger.labels.device)
    before, sample = ledger.robust()[indices].sum(1), ledger.apart(indices, ledger.ladder)
    runner.run(RandomPoints(), Budget(RANDOM_POINTS), sample, f"random {label}")
    sample.settle()
    if ledger.depends_on_luck:
        # A second candidate would be a second chance at a lucky draw, so only the totals are compared.
        return sample.robust(), _beaten_from(before, sample.robust().sum(1))
    ledger.absorb(indices, sample)
    return sample.robust(), _beaten_from(before, ledger.robust()[indices].sum(1))


def gradient_free_is_stronger(runner: AttackRunner, ledger: Ledger, label: str) -> bool:
    before, sample = ledger.robust().sum(1), _survivors(ledger)[:SAMPLE]
    runner.run(GradientFree(from_strongest=False), Budget(QUERIES), ledger, f"gradient-free {label}", only=sample)
    return _beaten_from(before[sample], ledger.robust()[sample].sum(1))


def unbounded_survives(runner: AttackRunner, ledger: Ledger, attacks: list[Budgeted]) -> bool:
    size = ledger.threat.distortion.unbounded_size(ledger.threat.images)
    indices = _survivors(ledger)[:UNBOUNDED_IMAGES]
    if size is None or not len(indices):
        return False
    sample = ledger.apart(indices, ledger.ladder.new_full((1,), size))
    for attack, budget in attacks:
        runner.run(attack, budget, sample)
    return bool(sample.robust().any())


def gradient_misleads(runner: AttackRunner, ledger: Ledger, label: str) -> bool:
    """Asked of the survivors, since only their fate is in doubt."""
    indices = (ledger.robust().any(1) & ledger.clean).nonzero().flatten()[: slopes.IMAGES]
    images, labels = ledger.threat.images[indices], ledger.labels[indices]
    slope = slopes.best_slope(runner.network, images, labels, runner.loops.batch_size)
    if slope != Slope.ROUGH or ledger.depends_on_luck:
        return slope == Slope.MISLEADING
    # So short an attack seldom breaks a survivor, but it should not even come closer than the search did.
    runner.run(smoothed := Smoothed(), Budget(SMOOTHED_STEPS), ledger, f"smoothed {label}", only=indices)
    return sum(smoothed.ahead) > max(2, len(smoothed.ahead) / 2)


def escalate(runner: AttackRunner, ledger: Ledger, steps: int, misled: bool) -> tuple[Budgeted, bool, bool]:
    """Attack harder. Returns the gradient attack, whether it converged, and whether queries still beat it."""
    if misled:
        backwards = replace(runner, network=runner.network.through(slopes.reversed_gradient))
        backwards.run(Search(), Budget(DETOUR_STEPS), ledger, "reversed")
        runner.run(Smoothed(), Budget(DETOUR_STEPS), ledger, "escalation")
    steps = max(steps, ESCALATED_STEPS)
    search = Budgeted(Search(escalated=True), Budget(steps, steps))
    converged = runner.run(*search, ledger, "escalation")
    for factor in LONGER:
        longer = Budget(factor * steps, factor * steps)
        converged = converged or runner.run(Search(escalated=True), longer, ledger, f"escalation × {factor}")
    before = ledger.robust().sum(1)
    runner.run(GradientFree(), Budget(ESCALATED_QUERIES), ledger, "escalation")
    return search, converged, _beaten_from(before, ledger.robust().sum(1))


def names_one_class(ledger: Ledger) -> bool:
    labels, prediction = ledger.labels, ledger.predictions[0]
    if (ledger.predictions != prediction).any():
        return False
    if len(labels) >= SAMPLE and (labels != labels[0]).any():
        return True
    # A few images may well share a prediction, so ask about noise too, and whether the attack ever changed it.
    unmoved = ledger.robust()[ledger.clean].all() and (ledger.flat().any() or not ledger.clean.all())
    noise = ledger.draws[:1].fork("noise").uniform(SAMPLE, *ledger.threat.images.shape[1:])[0]
    brightness = torch.linspace(0, 2, SAMPLE, device=noise.device).view(-1, 1, 1, 1)
    return bool(unmoved and (ledger.judge((noise * brightness).clamp_(max=1)).argmax(1) == prediction).all())

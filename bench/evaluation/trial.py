"""An attack's hold on a ledger: it gets copies, and all that it hands back is checked and judged."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.attacks.base import VERDICT_BATCHES, Attack, Batch, Budget, Trial
from bench.attacks.step import gradient_at
from bench.devices.loops import Loops, joined
from bench.errors import require
from bench.evaluation.ledger import Ledger
from bench.evaluation.random_ledger import RandomLedger
from bench.models.surrogate import Surrogate


@dataclass(frozen=True)
class AttackRunner:
    """What all the attacks of an evaluation share."""

    network: Surrogate
    loops: Loops
    pulse: Callable[[], None]
    """Called before every batch of work. It may raise to stop the evaluation."""

    def run(self, attack: Attack, budget: Budget, ledger: Ledger, label: str = "", only: Tensor | None = None) -> bool:
        """Returns whether the attack converged, as far as it can tell.

        Another `label` gives it other draws. With `only`, it sees just those images robust.
        """
        trial = _JudgedTrial(self, ledger, type(attack).__name__, label, only)
        attack.run(trial, budget)
        trial.close()
        return trial.converged


class _JudgedTrial(Trial):
    def __init__(self, runner: AttackRunner, ledger: Ledger, name: str, label: str, only: Tensor | None) -> None:
        self.distortion, self.ladder, self.classes = ledger.threat.distortion, ledger.ladder.clone(), ledger.classes
        self.network, self.fast, self.batch_size = runner.network, runner.loops.fast, runner.loops.batch_size
        self.converged, self.depends_on_luck = True, ledger.depends_on_luck
        self._runner, self._ledger, self._name = runner, ledger, name
        self._draws = ledger.draws.fork(label) if label else ledger.draws
        self._spent_before = ledger.spent()
        self._offered = None if only is None else torch.zeros_like(ledger.clean).index_fill_(0, only, True)[:, None]
        self._gradients: Tensor | None = None
        """Per image: the calls of `gradient`, and those in which it vanished."""

    def model(self, images: Tensor) -> Tensor:
        self._runner.pulse()
        return self.network.as_given(images)

    def robust(self) -> Tensor:
        return self._ledger.robust() if self._offered is None else self._ledger.robust() & self._offered

    def batch(self, indices: Tensor, rungs: Tensor | int) -> Batch:
        self._runner.pulse()
        rungs = rungs.clone() if isinstance(rungs, Tensor) else torch.full_like(indices, rungs)
        ledger = self._ledger
        return Batch(indices.clone(), rungs, ledger.at(indices, rungs), ledger.labels[indices], self._draws[indices])

    def strongest(self, indices: Tensor) -> Tensor:
        return self._ledger.strongest(indices)

    def gradient(self, batch: Batch, latent: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        self._runner.pulse()
        if self._gradients is None:
            self._gradients = self._spent_before.new_zeros(len(self._spent_before), 2)
        threat = batch.threat
        if self.distortion.random_render:
            threat = threat.redrawn(batch.draws.fork(self._gradients[batch.indices, 0]), "gradient")
        found = gradient_at(self.network, threat, latent, torch.func.grad(lambda logits: loss(logits).sum()))
        vanished = (found.slope == 0) & (threat.eps > 0) & (found.logits.argmax(1) == batch.labels)
        self._gradients.index_add_(0, batch.indices, torch.stack([torch.ones_like(vanished), vanished], 1).long())
        self._ledger.note(batch.indices, ~found.slope.isfinite())
        return found.logits, found.direction

    def propose(
        self, indices: Tensor, rungs: Tensor, latent: Tensor, steps: Tensor | int, *, best_try: bool = True
    ) -> Tensor:
        ledger, count = self._ledger, len(indices)
        if not count:
            return torch.zeros_like(indices, dtype=torch.bool)
        wanted = (count, *ledger.threat.feasible.shape)
        require(
            latent.shape == wanted and rungs.shape == indices.shape,
            f"{self._name} proposed latents of shape {tuple(latent.shape)} for {count} images at {len(rungs)} rungs; "
            f"give each image one rung and one latent, {wanted} in all",
        )
        (first, lowest), (last, highest) = torch.stack(torch.stack([indices, rungs]).aminmax(dim=1)).tolist()
        require(
            min(first, lowest) >= 0 and last < len(ledger.labels) and highest < len(ledger.ladder),
            f"{self._name} proposed a latent for no such cell: the rungs are 0 to {len(ledger.ladder) - 1}, and the "
            f"images 0 to {len(ledger.labels) - 1}",
        )
        most = VERDICT_BATCHES * self.batch_size
        latent, steps, verdicts = latent.detach().float(), self._spent_before[indices] + steps, []
        for part in (slice(at, at + most) for at in range(0, count, most)):
            self._runner.pulse()
            verdicts.append(ledger.record(self._name, indices[part], rungs[part], latent[part], steps[part], best_try))
        return joined(verdicts)

    def propose_with_predictions(self, batch: Batch, latent: Tensor, predictions: Tensor) -> None:
        if isinstance(self._ledger, RandomLedger):
            self._ledger.record_predictions(self._name, batch.indices, batch.rungs, latent.detach(), predictions)
        else:
            self.propose(batch.indices, batch.rungs, latent, 1)

    def report(self, indices: Tensor, *, failed: Tensor, flat: Tensor) -> None:
        self._ledger.note(indices, failed, flat)

    def report_unconverged(self) -> None:
        self.converged = False

    def repeat[State](self, step: Callable[..., State], state: State, times: int, *constants: object) -> State:
        return self._runner.loops.repeat(step, state, times, constants, self._runner.pulse)

    def close(self) -> None:
        if self._gradients is not None:
            calls, vanished = self._gradients.unbind(1)
            everyone = torch.arange(len(calls), device=calls.device)
            self._ledger.note(everyone, torch.zeros_like(calls, dtype=torch.bool), 2 * vanished > calls)
        self._ledger.break_unjudged_failures()

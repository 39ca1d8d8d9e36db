"""One model under one distortion and one protocol, over a whole ladder, chunk by chunk."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from bench.devices.fast_path import SEARCH_RENDER, FastPath
from bench.devices.loops import Loops
from bench.distortions.base import Distortion
from bench.distortions.search_render import search_render_fault
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.evaluation import checks
from bench.evaluation.ensemble import Budgeted, Ensemble
from bench.evaluation.examples import Examples
from bench.evaluation.judge import Judge, evaluation_mode
from bench.evaluation.ledger import Ledger, Misled
from bench.evaluation.random_ledger import VERDICT, RandomLedger
from bench.evaluation.trial import AttackRunner
from bench.models.randomness import seed_generators
from bench.models.surrogate import DRAWS, Network, Surrogate, probe_size
from bench.store.collapse import with_collapse
from bench.store.outcome import Outcome


def default_batch_size(images: Tensor, fast: FastPath) -> int:
    """A CPU is fastest while a batch stays in its cache, and a GPU wants to be full."""
    least, pixels = (64, 2**21) if images.is_cuda or fast.graphs else (4, 2**17)
    return max(least, min(1024, pixels // (images.shape[2] * images.shape[3])))


@dataclass
class Evaluator:
    model: Network
    distortion: Distortion
    ladder: list[float]
    """Rising."""
    ensemble: Ensemble
    seed: int
    fast: FastPath
    batch_size: int | None = None
    """It is halved for as long as a batch does not fit on the GPU."""
    keep_examples: bool = False
    probe: Tensor | None = None
    """The sample's first images, if the first chunk may go elsewhere. What they show steers the search of all."""
    pulse: Callable[[], None] = lambda: None
    examples: list[Examples] = field(default_factory=list, init=False)
    _session: "_Session | None" = field(default=None, init=False)

    @property
    def classes(self) -> int:
        """The model's, once a chunk has been evaluated."""
        assert self._session
        return self._session.classes

    def chunk(self, images: Tensor, labels: Tensor, offset: int, first: Outcome | None) -> Outcome:
        """Evaluate the images numbered from `offset`. `first` is the outcome of the first chunk, unless this is it."""
        self.batch_size = self.batch_size or default_batch_size(images, self.fast)
        while True:
            try:
                with evaluation_mode(self.model):
                    self._session = self._session or _Session(self, images, labels, self.batch_size)
                    return self._session.evaluate(images, labels, offset, first)
            except Misled as fault:
                self.fast.drop(SEARCH_RENDER, str(fault))
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size, self._session = self.batch_size // 2, None


class _Session:
    """What the chunks share at one batch size: the judge, the surrogate, and the graphs."""

    def __init__(self, evaluator: Evaluator, images: Tensor, labels: Tensor, batch_size: int) -> None:
        self.ensemble, self.fast = evaluator.ensemble, evaluator.fast
        self._seed, self._name = evaluator.seed, type(evaluator.distortion).__name__
        self._examples = evaluator.examples if evaluator.keep_examples else None
        self._distortion = evaluator.distortion
        self._ladder = images.new_tensor(evaluator.ladder)
        self._judge = Judge(evaluator.model, batch_size, self.fast)
        probe = (images if evaluator.probe is None else evaluator.probe)[: min(batch_size, probe_size(images.shape))]
        self._randomness = self._judge.vet(probe)
        if self._randomness.is_random:
            self.fast.warn("the model is random, so it is attacked on the mean of its draws, which is far slower")
            batch_size = max(1, batch_size // DRAWS)
        if fault := search_render_fault(self._distortion, probe, evaluator.ladder):
            self.fast.drop(SEARCH_RENDER, fault)
        network = Surrogate(evaluator.model, probe, self.fast, batch_size, self._randomness.is_random)
        self.classes = 0
        self._runner = AttackRunner(network, Loops(self.fast, batch_size, network.tally), evaluator.pulse)
        self._opening_passes = self._passes

    @property
    def _passes(self) -> float:
        return self._judge.passes + self._runner.network.tally.passes

    def evaluate(self, images: Tensor, labels: Tensor, offset: int, first: Outcome | None) -> Outcome:
        self._judge.passes = self._runner.network.tally.passes = 0
        seed_generators(hash((self._seed, offset)))  # For a model that draws.
        ledger = self._ledger(images, labels, offset)
        outcome, self.classes = Outcome(ledger.clean.cpu().numpy(), broken_at=np.empty(0)), ledger.classes
        converged = [
            self._runner.run(*each, ledger, f"attack {place}" if place else "")
            for place, each in enumerate(self.ensemble.attacks)
        ]
        ledger.settle()
        checking = self.ensemble.checks and first is None
        flags = self._check(ledger, outcome, self.ensemble.attacks, all(converged), "check") if checking else set()
        if checking and not ledger.depends_on_luck:
            outcome.escalated_by, flags = sorted(flags | checks.gradient_flags(ledger)), set()
        if reasons := (first or outcome).escalated_by:
            misled = checks.MISLEADING in reasons
            search, settled, beaten = checks.escalate(self._runner, ledger, self.ensemble.longest, misled)
            if checking:
                flags = self._check(ledger, outcome, [search], settled, "recheck")
                flags |= {"gradient_free_stronger"} if beaten else set()

        flags |= checks.gradient_flags(ledger)
        outcome.passes = self._passes - outcome.check_passes
        if first is None and checks.names_one_class(ledger):
            flags = set(with_collapse(flags))
        outcome.flags, outcome.check_passes = sorted(flags), self._passes - outcome.passes
        outcome.check_passes += self._opening_passes * (first is None and self.ensemble.checks)
        outcome.broken_at = ledger.broken_at().cpu().numpy()
        if self._examples is not None and ledger.examples is not None:
            self._examples.append(ledger.examples)
        return outcome

    def _ledger(self, images: Tensor, labels: Tensor, offset: int) -> Ledger:
        indices = torch.arange(offset, offset + len(images), device=images.device)
        draws = Draws.seeded(self._seed, indices).fork(self._name)
        threat = Threat.draw(self._distortion, images, self._ladder[-1].repeat(len(images)), draws)
        threat = threat.defined() if SEARCH_RENDER in self.fast.dropped else threat
        alone, keep = self.ensemble.scores_rungs_alone, self._examples is not None
        is_random = self._randomness.is_random
        output = self._judge.clean_output(images, labels, draws.fork(VERDICT) if is_random else None)
        kind = RandomLedger if is_random else Ledger
        return kind(self._judge, threat, labels, draws, self._ladder, output, rungs_alone=alone, keep_examples=keep)

    def _check(
        self, ledger: Ledger, outcome: Outcome, attacks: list[Budgeted], converged: bool, label: str
    ) -> set[str]:
        before = self._passes
        survived, random_stronger = checks.random_sample(self._runner, ledger, label)
        outcome.random_images, outcome.random_survived = len(survived), survived.sum(0).tolist()
        failed = {"not_converged": not converged, "random_stronger": random_stronger}
        # What was found at first holds, although escalation may have left too few survivors to show it again.
        failed[checks.MISLEADING] = checks.MISLEADING in outcome.escalated_by or (
            self._randomness.follows_seed and checks.gradient_misleads(self._runner, ledger, label)
        )
        # The others take many tries, and would only collect lucky draws.
        if not ledger.depends_on_luck:
            failed["gradient_free_stronger"] = checks.gradient_free_is_stronger(self._runner, ledger, label)
            failed["unbounded_survives"] = checks.unbounded_survives(self._runner, ledger, attacks)
        outcome.check_passes += self._passes - before
        return {flag for flag, fails in failed.items() if fails}

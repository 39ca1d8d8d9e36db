"""What has been broken in one chunk of images, and the only way to break more."""

from dataclasses import replace

import torch
from torch import Tensor

from bench.distortions.search_render import other_images
from bench.distortions.sets import per_image
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.errors import require
from bench.evaluation.examples import Examples, predictions_of
from bench.evaluation.judge import Judge, is_usable
from bench.store.outcome import SURVIVED

UNBROKEN = torch.iinfo(torch.int32).max


class Misled(Exception):
    """The search saw other images than the judge, so what it has not broken proves nothing."""


class Ledger:
    """It stays on the images' device. `indices` number the chunk's images and `rungs` the ladder, both from 0."""

    is_random = False

    def __init__(
        self,
        judge: Judge,
        threat: Threat,
        labels: Tensor,
        draws: Draws,
        ladder: Tensor,
        clean_output: Tensor,
        *,
        rungs_alone: bool = False,
        keep_examples: bool = False,
    ) -> None:
        self.judge, self.threat, self.labels, self.draws, self.ladder = judge, threat, labels, draws, ladder
        self._clean_output = clean_output
        self.classes, self.predictions = clean_output.shape[1], clean_output.argmax(1)
        self.clean = self.predictions == labels

        self._rungs_alone = rungs_alone
        self._broken_at = torch.where(self.clean[:, None] | rungs_alone, UNBROKEN, 0).repeat(1, len(ladder))
        """Images × rungs: the steps spent on the image when the rung was broken."""
        self._judged = torch.zeros_like(self._broken_at, dtype=torch.bool)
        """Kept only where rungs are scored alone."""
        self._spent = torch.zeros_like(labels)
        self._failed, self._flat = torch.zeros_like(self.clean), torch.zeros_like(self.clean)
        self._strongest = threat.images.new_zeros(len(labels), *threat.feasible.shape)
        self.examples = Examples.of_clean(threat.images, self.predictions, len(ladder)) if keep_examples else None

    @property
    def depends_on_luck(self) -> bool:
        return self.is_random or self.threat.distortion.random_render

    def robust(self) -> Tensor:
        return self._broken_at == UNBROKEN

    def broken_at(self) -> Tensor:
        # A misclassified image counts at a rung only if an attack's answer there was classified correctly.
        return torch.where(self.robust(), SURVIVED * (self.clean[:, None] | self._judged), self._broken_at).int()

    def spent(self) -> Tensor:
        return self._spent.clone()

    def strongest(self, indices: Tensor) -> Tensor:
        return self._strongest[indices]

    def failed(self) -> Tensor:
        """The images on which an attack met a value that is not finite."""
        return self._failed.clone()

    def flat(self) -> Tensor:
        """The images that had no gradient for most of the attack on a rung."""
        return self._flat.clone()

    def note(self, indices: Tensor, failed: Tensor, flat: Tensor | None = None) -> None:
        self._failed.index_put_((indices,), failed, accumulate=True)
        if flat is not None:
            self._flat.index_put_((indices,), flat, accumulate=True)

    def break_unjudged_failures(self) -> None:
        """A failed attack is never a survival, even where it proposed nothing."""
        self._broken_at.masked_fill_(self._failed[:, None] & self.robust() & ~self._judged, 1)

    def at(self, indices: Tensor, rungs: Tensor) -> Threat:
        return self.threat.select(indices, self.ladder[rungs])

    def apart(self, indices: Tensor, ladder: Tensor) -> "Ledger":
        """A fresh ledger of some of the images, with the same draws. What breaks there does not count here."""
        threat = self.threat.select(indices, self.threat.eps[indices])
        labels, draws, output = self.labels[indices], self.draws[indices], self._clean_output[indices]
        return type(self)(self.judge, threat, labels, draws, ladder, output, keep_examples=self.examples is not None)

    def absorb(self, indices: Tensor, other: "Ledger") -> None:
        """Count what broke in a ledger that was set `apart` with the same ladder."""
        newly = self.robust()[indices] & ~other.robust()
        self._broken_at[indices] = torch.where(
            newly, other._broken_at + self._spent[indices, None], self._broken_at[indices]
        )
        self._spent[indices] += other._spent
        self.note(indices, other._failed)
        if self.examples is not None and other.examples is not None:
            places, rungs = newly.cpu().nonzero().unbind(1)
            self.examples.keep(indices.cpu()[places], rungs, *(each[places, rungs] for each in other.examples))

    def record(self, by: str, indices: Tensor, rungs: Tensor, latent: Tensor, steps: Tensor, best_try: bool) -> Tensor:
        """Judge each latent, and return whether it breaks its image. `by` names the attack, for errors."""
        images = self._rendered(by, indices, rungs, latent)
        broke = self._misclassified(indices, output := self.judge(images))
        own = torch.arange(len(self.ladder), device=rungs.device)
        reached = broke[:, None] & (own == rungs[:, None] if self._rungs_alone else own >= rungs[:, None])
        if self.examples is not None:
            judged = Examples(images.cpu(), predictions_of(images, output))
            self._keep_examples(self.examples, indices, rungs, judged, reached, best_try)
        when = torch.where(reached, steps[:, None] if self._rungs_alone else steps.clamp(min=1)[:, None], UNBROKEN)
        self._broken_at.scatter_reduce_(0, indices[:, None].expand_as(when), when, "amin")
        self._spent.scatter_reduce_(0, indices, steps, "amax")
        if self._rungs_alone:
            self._judged[indices, rungs] = torch.ones_like(broke)
        if best_try:
            self._keep_strongest(indices, rungs, latent, broke)
        return broke

    def settle(self) -> None:
        """The attacks are over. Here each verdict was given at once, so none is left."""

    def _rendered(self, by: str, indices: Tensor, rungs: Tensor, latent: Tensor, draw: str = "verdict") -> Tensor:
        """From scratch, trusting nothing that the attack saw."""
        threat = replace(self.at(indices, rungs), by_definition=True)
        if threat.distortion.random_render:
            threat = threat.redrawn(self.draws[indices], draw)
        images, name = threat.render(latent), type(threat.distortion).__name__
        lowest, highest = images.flatten(1).aminmax(dim=1)
        not_finite = (0 * (lowest + highest + latent.flatten(1).sum(1))).isnan()
        faults = [~(threat.feasible.contains(latent) | not_finite), (lowest < 0) | (highest > 1)]
        if threat.distortion.has_search_render and not self.threat.by_definition:
            faults.append(threat.departs_from(images, latent))
        outside_set, outside_range, *misled = torch.stack(faults).any(1).tolist()
        require(
            not outside_set,
            f"{by} proposed a latent outside the feasible set of {name}; project each latent before proposing it, "
            "and see whether `bench check` finds a fault in the distortion",
        )
        require(not outside_range, f"{name} rendered an image outside [0, 1]; end its render with clamp(0, 1)")
        if any(misled):
            raise Misled(other_images(threat.distortion))
        self.note(indices, not_finite)
        return images

    def _misclassified(self, indices: Tensor, output: Tensor) -> Tensor:
        """A failed attack is never a survival."""
        self.note(indices, ~is_usable(output))
        return (output.argmax(1) != self.labels[indices]) | self._failed[indices]

    def _keep_strongest(self, indices: Tensor, rungs: Tensor, latent: Tensor, broke: Tensor) -> None:
        """An image may come several times. A best try at its highest robust rung goes before the break above it."""
        above_highest, count = rungs - self.robust()[indices].sum(1), len(indices)
        worth = torch.where(broke, above_highest == 0, (above_highest == -1) * 2)
        claims = worth * count + torch.arange(count, device=indices.device)
        winner = torch.zeros_like(self._spent).scatter_reduce_(0, indices, claims, "amax")[indices]
        self._strongest[indices] = torch.where(
            per_image(winner >= count, latent), latent[winner % count], self._strongest[indices]
        )

    def _keep_examples(
        self, examples: Examples, indices: Tensor, rungs: Tensor, judged: Examples, reached: Tensor, best_try: bool
    ) -> None:
        robust = self.robust().cpu()
        for index, rung, image, prediction, breaks in zip(
            indices.tolist(), rungs.tolist(), *judged, reached.cpu(), strict=True
        ):
            examples.keep(index, breaks & robust[index], image, prediction)
            robust[index] &= ~breaks
            if best_try and robust[index, rung]:
                examples.keep(index, rung, image, prediction)

"""The ledger of a random model, on which an attack that was told its verdicts would only collect lucky draws."""

from typing import Any

import torch
from torch import Tensor

from bench.attacks.losses import gaps
from bench.evaluation.examples import predictions_of
from bench.evaluation.judge import is_usable
from bench.evaluation.ledger import UNBROKEN, Ledger
from bench.models.outputs import without_masks

VERDICT = "the model's draw"
TRIAL_DRAWS = 16


class RandomLedger(Ledger):
    """Of the latents proposed for an image and rung, it keeps the one that fools the most trial draws.

    That one alone is judged, when all attacks are over, on a draw that nothing was chosen by. An image has that draw
    at every size and when clean, so a size that changes nothing scores the clean accuracy.
    """

    is_random = True

    def __init__(self, *given: Any, rungs_alone: bool = True, keep_examples: bool = False) -> None:
        super().__init__(*given, rungs_alone=True, keep_examples=keep_examples)
        self._worth = torch.full_like(self._broken_at, -torch.inf, dtype=torch.float32)
        self._steps = torch.zeros_like(self._broken_at)
        self._kept = torch.zeros(*self._broken_at.shape, *self.threat.feasible.shape)
        self._has_prediction, self._misprediction = torch.zeros_like(self._judged), torch.zeros_like(self._judged)
        """Images × rungs: the cells given to `record_predictions`, and those among them that were misclassified."""

    def record(self, by: str, indices: Tensor, rungs: Tensor, latent: Tensor, steps: Tensor, best_try: bool) -> Tensor:
        """Returns which latents fooled every trial draw. Their cells no longer stand, and so are spared more work."""
        images, labels = self._rendered(by, indices, rungs, latent, "trial"), self.labels[indices]
        outputs = torch.stack([without_masks(self.judge(images)) for _ in range(TRIAL_DRAWS)])
        fooled = (outputs.argmax(2) != labels).float().mean(0)
        margin = gaps(outputs.mean(0), labels).amax(1) / outputs.std(2).mean(0)
        worth = fooled + margin.nan_to_num(0.0).float().tanh() / (4 * TRIAL_DRAWS)
        for place in worth.argsort(stable=True).tolist():
            if worth[place] > self._worth[cell := (int(indices[place]), int(rungs[place]))]:
                self._worth[cell], self._steps[cell], self._kept[cell] = worth[place], steps[place], latent[place]
        self._judged[indices, rungs] = True
        self._spent.scatter_reduce_(0, indices, steps, "amax")
        broke = (fooled == 1) & (not self.threat.distortion.random_render)
        self._broken_at[indices[broke], rungs[broke]] = steps[broke]
        if best_try:
            self._strongest[indices] = latent
        return broke

    def record_predictions(
        self, attack_name: str, indices: Tensor, rungs: Tensor, latent: Tensor, predictions: Tensor
    ) -> None:
        """Takes the model's `predictions` during the attack as verdicts. No later draw reverses a misclassification."""
        images = self._rendered(attack_name, indices, rungs, latent)
        self.note(indices, ~is_usable(self.judge(images)))
        misclassified = (predictions != self.labels[indices]) | self._failed[indices]
        self._spent[indices] = self._spent[indices].clamp(min=1)
        self._judged[indices, rungs] = self._has_prediction[indices, rungs] = True
        self._misprediction[indices, rungs] |= misclassified
        self._broken_at[indices[misclassified], rungs[misclassified]] = self._spent[indices[misclassified]]
        if self.examples is not None:
            # An unperturbed image that one draw misclassified is not an adversarial example.
            is_kept = latent.flatten(1).any(1) | ~misclassified
            self.examples.keep(*(tensor[is_kept].cpu() for tensor in (indices, rungs, images, predictions)))

    def settle(self) -> None:
        default = torch.where(self.clean[:, None] | self._has_prediction, UNBROKEN, 0)
        self._broken_at[:] = torch.where(self._misprediction, self._broken_at, default)
        pending = (self._worth > -torch.inf) & ~self._misprediction
        for cells in pending.nonzero().split(self.judge.batch_size) if pending.any() else []:
            indices, rungs = cells.unbind(1)
            latent = self._kept[indices.cpu(), rungs.cpu()].to(indices.device)
            images = self._rendered("An attack", indices, rungs, latent)
            output = self.judge.on_own_draws(images, self.draws[indices].fork(VERDICT))
            broke = self._misclassified(indices, output)
            self._broken_at[indices, rungs] = torch.where(broke, self._steps[indices, rungs], UNBROKEN)
            if self.examples is not None:
                self.examples.keep(indices.cpu(), rungs.cpu(), images.cpu(), predictions_of(images, output))
        self.break_unjudged_failures()

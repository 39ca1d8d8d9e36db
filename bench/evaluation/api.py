"""`bench.evaluate`: one model under one attack, from Python."""

import warnings
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bench.attacks.base import Attack
from bench.devices.fast_path import FastPath
from bench.distortions.base import Distortion, refuse_removed_hooks
from bench.distortions.registry import distortion, under_protocol
from bench.distortions.sizes import checked_sizes
from bench.errors import require
from bench.evaluation.ensemble import Ensemble
from bench.evaluation.evaluator import Evaluator
from bench.evaluation.examples import NO_CLASS
from bench.evaluation.inputs import as_list, batches, in_chunks
from bench.evaluation.protocols import USUAL_TRAINING_STEPS, Protocol, chunk_size, chunks_at_once, named_protocol
from bench.models.as_given import ready_for
from bench.models.randomness import generators_restored
from bench.store.collapse import is_at_chance, with_collapse
from bench.store.outcome import Outcome
from bench.units import in_range


@dataclass(frozen=True)
class Evaluation:
    """Every axis over sizes is in the order in which they were given."""

    epsilons: np.ndarray
    survived: np.ndarray
    """Bool, images × epsilons."""
    clean: np.ndarray
    """Bool per image: classified correctly as it is."""
    flags: list[str]
    """The checks that the measurement still fails. If there are any, the accuracy is in doubt."""
    escalated_by: list[str]
    passes: float
    """Model passes per image; a forward pass alone counts as half."""
    check_passes: float
    curve: pd.DataFrame
    """Accuracy in percent after so many attack steps (the index), per size."""
    examples: Tensor | None
    """Images × epsilons × C×H×W: what broke the image, else the attack's best try there, else the image itself."""
    shortcuts: list[str]
    """What made the search faster, of `folded`, `bfloat16` and `graphs`; and the views that it had to take."""
    dropped: dict[str, str]
    """The shortcuts that this model or distortion could not take, each with its cause."""
    predictions: np.ndarray | None = None
    """Images × epsilons: the class that the model gave each of `examples`, or −1 if it gave none."""
    is_break: np.ndarray | None = None
    """Bool, images × epsilons: the example is misclassified, and its clean image is not.

    Unlike `~survived`, it leaves out the images that were wrong already, and those on which the attack met a NaN.
    """

    @property
    def accuracy(self) -> np.ndarray:
        """In percent, per size."""
        return 100 * self.survived.mean(0)

    @property
    def clean_accuracy(self) -> float:
        return float(100 * self.clean.mean())


def evaluate(
    model: Any,
    images: Any,
    labels: Any = None,
    attack: Any = None,
    epsilons: Any = None,
    protocol: str | Protocol | Attack = "standard",
    seed: int = 0,
    *,
    pixel_range: int = 255,
    keep_examples: bool = False,
    batch_size: int | None = None,
    training_steps: int = USUAL_TRAINING_STEPS,
    tuned: bool | None = None,
    output: int | str | None = None,
) -> Evaluation:
    """Attack `model`, which maps float images in [0, 1], N×C×H×W, to logits. `attack` is a distortion or its name.

    A `Dataset` or `DataLoader` can take the place of both `images` and `labels`, and is streamed. L∞ 8/255 is `8`,
    `"8/255"`, or `8 / 255` with `pixel_range=1`. `training_steps` is the length of the attack that the model was
    trained against; every survivor is attacked for at least ten times as long. `tuned=False` turns off the fast path,
    which is bfloat16 and CUDA graphs. `output` is the index or key of the logits, if the model returns several tensors.
    Bad input raises `ValueError`.
    """
    if isinstance(labels, str | Distortion):
        if attack is not None and epsilons is not None:
            require(protocol == "standard", "after a Dataset or DataLoader, give seed= and what follows it by name")
            protocol, epsilons = epsilons, None
        labels, attack, epsilons = None, labels, attack if epsilons is None else epsilons
    attack = distortion(attack) if isinstance(attack, str) else attack
    require(isinstance(attack, Distortion), f"attack must be a name or an instance of bench.Distortion, not {attack!r}")
    protocol = named_protocol(protocol) if isinstance(protocol, str) else protocol
    protocol = protocol if isinstance(protocol, Protocol) else Protocol(attacks=[protocol])
    ensemble, attack = Ensemble.of(protocol), under_protocol(attack, protocol.preferences)
    refuse_removed_hooks(attack)
    ensemble.check_distortion(attack)
    require(batch_size is None or batch_size > 0, f"batch_size={batch_size} must be at least 1")

    with torch.inference_mode(False), generators_restored():
        first = next(stream := batches(images, labels))
        shape = first[0].shape[1:]
        sizes = checked_sizes(attack, as_list(epsilons), "epsilons", shape, pixel_range)
        ladder, order = np.unique(sizes, return_inverse=True)
        model, device = ready_for(model, first[0], output)
        notices: list[str] = []
        fast, ensemble = FastPath.on(device, tuned, notices.append), ensemble.against_training(training_steps)
        evaluator = Evaluator(model, attack, ladder.tolist(), ensemble, seed, fast, batch_size, keep_examples)
        chunks: list[Outcome] = []
        truth, size = [], chunk_size(shape) * chunks_at_once(shape, fast.graphs)
        for number, (pixels, classes) in enumerate(in_chunks(chain([first], stream), size)):
            pixels = pixels.to(device, torch.float32).clamp(0, 1).contiguous()
            chunks.append(evaluator.chunk(pixels, classes.to(device), number * size, chunks[0] if chunks else None))
            truth.append(classes)

    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    outcome, count = Outcome.join(chunks), sum(map(len, truth))
    sizes = [in_range(size, attack.white, pixel_range) for size in sizes]
    true_classes = torch.cat(truth).cpu().numpy()
    examples = predictions = is_break = None
    if keep_examples:
        examples, judged = (torch.cat(parts)[:, order] for parts in zip(*evaluator.examples, strict=True))
        predictions = judged.numpy()
        is_break = outcome.clean[:, None] & (predictions != true_classes[:, None]) & (predictions != NO_CLASS)
    if is_at_chance(true_classes, outcome.clean, evaluator.classes):
        outcome.flags = with_collapse(outcome.flags)
    curve = pd.DataFrame.from_dict(outcome.curve(), orient="index").iloc[:, order] * (100 / count)
    return Evaluation(
        epsilons=np.array(sizes),
        survived=outcome.survived[:, order],
        clean=outcome.clean,
        flags=outcome.flags,
        escalated_by=outcome.escalated_by,
        passes=outcome.passes / count,
        check_passes=outcome.check_passes / count,
        curve=curve.set_axis(pd.Index(sizes, name="eps"), axis=1).rename_axis("steps"),
        examples=examples,
        shortcuts=list(fast.used),
        dropped=fast.dropped,
        predictions=predictions,
        is_break=is_break,
    )

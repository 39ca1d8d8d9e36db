"""Compares the attacks' strength with AutoAttack's and advex-uar's, and the standard protocol with costlier ones.

    python -m analysis.strength CIFAR_FOLDER [autoattack deep_l1 advex every_rung thorough training kang2019 ua2023]
    python -m analysis.strength CIFAR_FOLDER [beyond exhaustive rows by_name]

It exits with 1 if a comparison fails. Models and the peers' outcomes are kept in results/runs/.
"""

from collections.abc import Iterator

import numpy as np
import torch

import bench
from analysis.comparison import Comparison, run_parts
from analysis.peers import advex, calls, others
from analysis.strength import beyond
from analysis.subjects import FIXED_LADDERS, TEN, TRAINING_STEPS, Subjects, ladder
from bench.attacks.fixed_steps import untargeted
from bench.attacks.published.kang2019 import wrong_targets
from bench.distortions.threat import Threat
from bench.report.references import UA_SUITE

CLASSES = 10
MOST_TRAINING_GAP = 10
MID_RANGE = {"linf": 4, "l2": 160, "l1": 1560}
KANG_SIZES = {name: ladder(name)[1:4:2] for name in TEN} | {"fog": [128, 256], "gabor": [25, 100], "snow": [0.25, 1]}
"""Rungs 2 and 4. The last three ladders are made for a far stronger attack than the published one."""


def autoattack(subjects: Subjects) -> Iterator[dict]:
    """standard against AutoAttack (standard), 500 images"""
    data = subjects.images(500)
    for recipe in ("small", "resnet"):
        model = subjects.model("linf", recipe)
        for name in subjects.among(MID_RANGE):
            eps = MID_RANGE[name]
            theirs = calls.survival(others.autoattack, model, *data, name, [eps])
            compared = Comparison(subjects.survived(model, *data, name, [eps]), theirs, margin=0.4)
            yield {"model": recipe, "attack": name, "ε": eps, **compared.row()}


def autoattack_by_name(subjects: Subjects) -> Iterator[dict]:
    """protocol=autoattack against calling the package, which must agree on every image, 64 images"""
    model, data = subjects.model(), subjects.images(64)
    for name in subjects.among(MID_RANGE):
        theirs = calls.cached(others.autoattack, model, *data, name, MID_RANGE[name], 250)[:, None]
        ours = subjects.survived(model, *data, name, [MID_RANGE[name]], "autoattack")
        yield {"attack": name, **Comparison(ours, theirs).row(), "verdict": "ok" if (ours == theirs).all() else "FAIL"}


def deep_l1(subjects: Subjects) -> Iterator[dict]:
    """standard against AutoAttack under L1 on the ResNet-20, 1,000 images. The search was tuned on the next 1,500"""
    model, (images, labels), eps = subjects.model("linf", "resnet"), subjects.images(1000), MID_RANGE["l1"]
    halves = zip(images.split(500), labels.split(500), strict=True)
    theirs = np.vstack([calls.survival(others.autoattack, model, *half, "l1", [eps]) for half in halves])
    for seed in range(3):
        ours = bench.evaluate(
            model, images, labels, "l1", eps, seed=seed, training_steps=TRAINING_STEPS, tuned=subjects.tuned
        )
        yield {"seed": seed, **Comparison(ours.survived, theirs, margin=0.4).row()}


def advex_untargeted(subjects: Subjects) -> Iterator[dict]:
    """standard against advex-uar (untargeted, 200 steps a rung), ladder means, 256 images"""
    data = subjects.images(256)
    for name in subjects.among(TEN):
        for train in dict.fromkeys(("linf", name)):
            model = subjects.model(train)
            theirs = calls.survival(advex.correct_after, model, *data, name, ladder(name), 200, False, 64)
            compared = Comparison(subjects.survived(model, *data, name, ladder(name)), theirs)
            yield {"attack": name, "trained against": train, **compared.row()}


def every_rung(subjects: Subjects) -> Iterator[dict]:
    """standard against standard on each rung alone, on the model trained against the attack, 256 images"""
    data = subjects.images(256)
    for name in subjects.among(TEN):
        model = subjects.model(name)
        alone = np.hstack([subjects.survived(model, *data, name, [eps]) for eps in ladder(name)])
        compared = Comparison(subjects.survived(model, *data, name, ladder(name)), np.logical_and.accumulate(alone, 1))
        yield {"attack": name, **compared.row()}


def thorough(subjects: Subjects) -> Iterator[dict]:
    """standard against thorough, on the model trained against the attack and for some on the L∞ one, 100 images"""
    data = subjects.images(100)
    for name in subjects.among(TEN):
        for train in ("linf", name) if name in FIXED_LADDERS else (name,):
            model = subjects.model(train)
            both = (subjects.survived(model, *data, name, ladder(name), each) for each in ("standard", "thorough"))
            yield {"attack": name, "trained against": train, **Comparison(*both, margin=1.0).row()}


def training(subjects: Subjects) -> Iterator[dict]:
    """The training's own attack against standard, on each row at its default rung and size, 500 images"""
    images, labels = subjects.images(500)
    draws = bench.Draws.seeded(0, torch.arange(len(images), device=images.device))
    for name in subjects.among([*TEN, *UA_SUITE]):
        model, distortion = subjects.model(name, "default_rung"), bench.distortion(name)
        eps = subjects.training_size(name, "default_rung")
        threat = Threat.draw(distortion, images, images.new_full((len(images),), eps), draws)
        with torch.no_grad():
            latent = untargeted(threat, labels, TRAINING_STEPS, draws).last_latent(model)
            tried = images, threat.redrawn(draws, "last").defined().render(latent)
            kept = 100 * float(torch.stack([model(each).argmax(1) == labels for each in tried]).all(0).float().mean())
        measured = 100 * subjects.survived(model, images, labels, name, [eps]).mean()
        verdict = "FAIL" if kept - measured > MOST_TRAINING_GAP else "ok"
        yield {"attack": name, "ε": eps, "training": round(kept, 1), "standard": round(measured, 1), "verdict": verdict}


def kang2019(subjects: Subjects) -> Iterator[dict]:
    """kang2019 against advex-uar (same targets, 200 steps, batches of 32), two sizes, L∞ model, 256 or 512 images"""
    model = subjects.model()
    for name in subjects.among(TEN):
        # Each side draws its own kernels or fog, and the outcome depends on them so much that 256 images say little.
        images, labels = data = subjects.images(512 if name in FIXED_LADDERS else 256)
        draws = bench.Draws.seeded(0, torch.arange(len(images))).fork(type(bench.distortion(name)).__name__)
        sizes, targets = KANG_SIZES[name], wrong_targets(labels.cpu(), CLASSES, draws).tolist()
        theirs = [calls.cached(advex.correct_after, model, *data, name, eps, 200, targets, 32) for eps in sizes]
        ours = subjects.survived(model, *data, name, sizes, "kang2019")
        yield {"attack": name, **Comparison(ours, np.column_stack(theirs), two_sided=True).row()}


def ua2023(subjects: Subjects) -> Iterator[dict]:
    """standard against ua2023, means over the three sizes, the L∞-trained model, 256 images"""
    model, data = subjects.model(), subjects.images(256)
    for name in subjects.among(UA_SUITE):
        both = (subjects.survived(model, *data, name, ladder(name), each) for each in ("standard", "ua2023"))
        yield {"attack": name, **Comparison(*both, margin=0).row()}


if __name__ == "__main__":
    run_parts(
        __doc__,
        autoattack=autoattack,
        deep_l1=deep_l1,
        advex=advex_untargeted,
        every_rung=every_rung,
        thorough=thorough,
        training=training,
        kang2019=kang2019,
        ua2023=ua2023,
        beyond=beyond.against_peers,
        exhaustive=beyond.against_everything,
        rows=beyond.as_rows,
        by_name=autoattack_by_name,
    )

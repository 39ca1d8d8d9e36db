"""Evaluation time and accuracy beside the peers', on the same model, images and threads."""

import time
from collections.abc import Callable, Iterator
from statistics import geometric_mean

import numpy as np

import bench
from analysis.comparison import Comparison
from analysis.peers import advex, beyond, calls, others
from analysis.speed.bare import attack_pass_seconds
from analysis.subjects import FIVE, TEN, Subjects, ladder

IMAGES = 256
TIMED_STEPS = 10
"""advex-uar's time is linear in its steps and the same at every size, so one short attack is timed and scaled."""


def _ours(subjects: Subjects, name: str, sizes: list[float]) -> tuple[bench.Evaluation, float]:
    model, data = subjects.model(recipe="accurate"), subjects.images(IMAGES)
    started = time.perf_counter()
    result = bench.evaluate(model, *data, name, sizes, tuned=subjects.tuned)
    return result, time.perf_counter() - started


def _line(ours: float, theirs: float, target: float, compared: Comparison) -> dict:
    row = compared.row()
    verdict = "ok" if row.pop("verdict") == "ok" and theirs >= target * ours else "FAIL"
    return {
        "our s": round(ours, 1),
        "their s": round(theirs),
        "ratio": round(theirs / ours, 1),
        **row,
        "verdict": verdict,
    }


def against_advex(subjects: Subjects) -> Iterator[dict]:
    """The six-rung ladder against advex-uar (untargeted, 200 steps a rung)"""
    model, data = subjects.model(recipe="accurate"), subjects.images(IMAGES)
    ratios = []
    for name in TEN:
        sizes = ladder(name)
        result, ours = _ours(subjects, name, sizes)
        theirs, _ = calls.apart(advex.step_seconds, model.requires_grad_(True), *data, name, sizes[2], TIMED_STEPS)
        survived = calls.survival(advex.correct_after, model, *data, name, sizes, 200, False, 64)
        target = 8 if name in ("fog", "gabor", "snow") else 12
        line = _line(ours, theirs * 200 * len(sizes), target, Comparison(result.survived, survived))
        ratios.append(line["ratio"])
        yield {"attack": name, "passes": round(result.passes), **line}
    mean = geometric_mean(ratios)
    yield {
        "attack": f"geometric mean ({result.clean_accuracy:.1f}% clean)",
        "ratio": round(mean, 1),
        "verdict": "ok" if mean >= 20 else "FAIL",
    }


def on_a_deep_network(subjects: Subjects) -> Iterator[dict]:
    """The same, timed only: ResNet-20 and 128 images on a CPU, or ResNet-18 and 1,000 on a GPU"""
    recipe, count, target = ("resnet18", 1000, 25) if subjects.device.type == "cuda" else ("resnet20", 128, 20)
    model, data = subjects.model(recipe=recipe), subjects.images(count)
    one_pass, ratios = attack_pass_seconds(model, data[0][:512], subjects.tuned), []
    for name in TEN:
        sizes, started = ladder(name), time.perf_counter()
        result = bench.evaluate(model, *data, name, sizes, tuned=subjects.tuned)
        ours = time.perf_counter() - started
        theirs = calls.apart(advex.step_seconds, model, *data, name, sizes[2], 3)[0] * 200 * len(sizes)
        ratios.append(theirs / ours)
        yield {
            "attack": name,
            "passes": round(result.passes),
            "accuracy": round(result.accuracy.mean(), 1),
            "our s": round(ours, 2),
            "÷ bare passes": round(ours / (one_pass * count * (result.passes + result.check_passes)), 2),
            "their s": round(theirs),
            "ratio": round(ratios[-1], 1),
            "verdict": f"FAIL {result.dropped}" if result.dropped else "",
        }
    mean = geometric_mean(ratios)
    title = f"geometric mean ({result.clean_accuracy:.1f}% clean)"
    yield {"attack": title, "ratio": round(mean, 1), "verdict": "ok" if mean >= target else "FAIL"}


def five_more(subjects: Subjects) -> Iterator[dict]:
    """The ladders of stadv, recolor, l0, patch and rotation against their peers', L∞ model"""
    model = subjects.model().requires_grad_(False)
    for name in subjects.among(FIVE):
        data, started = subjects.images(beyond.IMAGES[name]), time.perf_counter()
        survived = subjects.survived(model, *data, name, ladder(name))
        ours = time.perf_counter() - started
        theirs, seconds = calls.apart(beyond.correct_after, model, *data, name, ladder(name))
        line = _line(ours, seconds, 4 if name in ("stadv", "recolor") else 0, Comparison(survived, theirs))
        yield {"attack": name, "peer": beyond.NAMES[name], **line}


def against_others(subjects: Subjects) -> Iterator[dict]:
    """L∞ against AutoAttack (standard) at ε = 4, and against 100 steps of APGD and PGD at each of six rungs"""
    model, data = subjects.model(recipe="accurate"), subjects.images(IMAGES)
    peers: list[tuple[Callable, list[float], float, float]] = [
        (others.autoattack, [4], 40, 0.4),
        (others.torchattacks_apgd, ladder("linf"), 4, 0.5),
        (others.foolbox_pgd, ladder("linf"), 4, 0.5),
    ]
    for peer, sizes, target, margin in peers:
        result, ours = _ours(subjects, "linf", sizes)
        correct, seconds = zip(*(calls.apart(peer, model, *data, "linf", eps) for eps in sizes), strict=True)
        survived = np.logical_and.accumulate(np.column_stack(correct), 1) & result.clean[:, None]
        yield {
            "peer": peer.__name__,
            **_line(ours, sum(seconds), target, Comparison(result.survived, survived, margin)),
        }

"""stadv, recolor, l0, patch and rotation: against their peers, against searches that try everything, and as rows."""

from collections.abc import Iterator

import numpy as np

from analysis.comparison import Comparison
from analysis.peers import beyond, calls, exhaustive
from analysis.subjects import FIVE, Subjects, ladder
from bench.store.cells import NORMAL

MODELS = (NORMAL, "linf")
EXHAUSTIVE = {
    "l0": (exhaustive.every_pixel, 1, 200, 1.0),
    "patch": (exhaustive.every_place, 4, 100, 1.0),
    "rotation": (exhaustive.published_grid, 30, 200, 0.0),
}
"""The search, the size, the images, and the points by which we may be weaker."""


def against_peers(subjects: Subjects) -> Iterator[dict]:
    """standard against the peer of each of the five, ladder means, 128 images (16 for recolor and patch)"""
    for name in subjects.among(FIVE):
        data = subjects.images(beyond.IMAGES[name])
        for train in MODELS:
            model = subjects.model(train)
            theirs = calls.cached(beyond.correct_after, model, *data, name, ladder(name))
            compared = Comparison(subjects.survived(model, *data, name, ladder(name)), theirs, margin=0)
            yield {"attack": name, "peer": beyond.NAMES[name], "trained against": train, **compared.strict_row()}


def against_everything(subjects: Subjects) -> Iterator[dict]:
    """standard against every corner colour at every pixel, PGD at every place, and the published grid"""
    for name in subjects.among(EXHAUSTIVE):
        search, eps, count, margin = EXHAUSTIVE[name]
        for train in MODELS:
            model, data = subjects.model(train), subjects.images(count)
            theirs = calls.survival(search, model, *data, name, [eps])
            row = Comparison(subjects.survived(model, *data, name, [eps]), theirs, margin).strict_row()
            missed = {"verdict": "FAIL"} if name == "rotation" and row["only they broke"] else {}
            yield {"attack": name, "ε": eps, "images": count, "trained against": train, **row, **missed}


def as_rows(subjects: Subjects) -> Iterator[dict]:
    """Each of the five on its own row (rung 3) and on normal training, ladder means, 200 images"""
    data = subjects.images(200)
    for name in subjects.among(FIVE):
        own, normal = (subjects.survived(subjects.model(each), *data, name, ladder(name)) for each in (name, NORMAL))
        own, normal = np.round([100 * own.mean(), 100 * normal.mean()], 1)
        yield {"attack": name, "own row": own, "normal": normal, "verdict": "ok" if own > normal else "FAIL"}

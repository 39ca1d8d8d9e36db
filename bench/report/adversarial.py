"""One model's adversarial images under one attack: as arrays, as a listing, and beside the clean ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bench.report.plots.pictures import Strip, gallery
from bench.report.plots.style import Plot, shortened
from bench.units import GREY_LEVELS

MOST_DRAWN = 8


@dataclass(frozen=True)
class Adversarial:
    title: str
    pixel_range: int
    """The value of a white pixel, in `sizes`."""
    is_brightness: bool
    """Whether the sizes depend on that."""
    ids: np.ndarray
    classes: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray
    clean: np.ndarray
    """Images × C×H×W, in [0, 1]."""
    clean_is_correct: np.ndarray
    adversarial: np.ndarray
    """Images × sizes × C×H×W. It stays float32, since rounding to 8 bits undoes breaks and can leave the set."""
    predictions: np.ndarray
    is_break: np.ndarray
    """As the two of `Evaluation`."""

    def arrays(self) -> dict[str, Any]:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return arrays | {"pixel_range": self.pixel_range}

    def _class(self, label: int) -> str:
        return str(self.classes[label]) if 0 <= label < len(self.classes) else str(label)

    def listing(self) -> pd.DataFrame:
        """A line per image and size, in the order of the arrays."""
        return pd.DataFrame(
            {
                "image": self.ids[place],
                "label": self._class(self.labels[place]),
                "clean_is_correct": self.clean_is_correct[place],
                "eps": self.sizes[rung],
                "prediction": self._class(prediction),
                "is_break": self.is_break[place, rung],
            }
            for (place, rung), prediction in np.ndenumerate(self.predictions)
        )

    def figure(self, about: str) -> Plot:
        """The first images that broke, each at the smallest size that broke it."""
        places = np.flatnonzero(self.is_break.any(1))[:MOST_DRAWN]
        rungs = self.is_break[places].argmax(1)
        clean, attacked = self.clean[places], self.adversarial[places, rungs]
        change = attacked - clean
        largest = np.abs(change).max((1, 2, 3), keepdims=True)
        verdicts = [shortened(self._class(each), 12) for each in self.predictions[places, rungs]]
        unit = f"/{GREY_LEVELS}" * (self.is_brightness and self.pixel_range == GREY_LEVELS)
        strips = [
            Strip("Clean", _pictures(clean), [shortened(self._class(each), 12) for each in self.labels[places]]),
            Strip(
                "Attacked",
                _pictures(attacked),
                [f"ε = {eps:.4g}{unit}\n{name}" for eps, name in zip(self.sizes[rungs], verdicts, strict=True)],
            ),
            Strip(
                "Difference",
                _pictures(0.5 + 0.5 * change / np.where(largest > 0, largest, 1)),
                [f"±{GREY_LEVELS * each:.3g}/{GREY_LEVELS}" for each in largest.flat],
            ),
        ]
        note = (
            f"The first {len(places)} images that the attack broke, each at the smallest size that broke it, under the "
            "model's prediction. A difference runs from black to white over the range above it; grey is no change."
        )
        return gallery([strips], f"Adversarial examples under {self.title}", about, [note])


def _pictures(images: np.ndarray) -> np.ndarray:
    in_colour = np.broadcast_to(images, (len(images), 3, *images.shape[2:]))
    return (in_colour.transpose(0, 2, 3, 1) * GREY_LEVELS).round().astype(np.uint8)

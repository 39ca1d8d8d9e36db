"""Images under each distortion at each rung."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes

from bench.errors import require
from bench.report.plots.sheet import Sheet, styled
from bench.report.plots.style import Plot, em, shortened, small, text_inches

RANDOM_EXTREMES = (
    "A random point on the edge of each set. `bench gallery out=DIR row=NAME` draws a model's adversarial examples."
)
SIZE = "ε = "
GAP, BETWEEN_BLOCKS = 0.05, 0.15


class Strip(NamedTuple):
    title: str
    pictures: np.ndarray
    """uint8, pictures × H×W×3."""
    captions: list[str]

    @classmethod
    def of_ladder(cls, title: str, pictures: np.ndarray, ladder: Sequence[float]) -> "Strip":
        return cls(title, pictures, ["clean", *(f"{SIZE}{eps:.{6 if eps >= 1 else 3}g}" for eps in ladder)])


@styled
def gallery(
    blocks: Sequence[Sequence[Strip]],
    title: str | None = None,
    about: str = "",
    notes: Sequence[str] = (),
    *,
    ax: Axes | None = None,
    width: float | None = None,
    caption: bool = True,
) -> Plot:
    """Blocks stand side by side, and have the same distortions in the same order."""
    sheet = Sheet.of({"ax": ax, "title": title, "width": width, "caption": caption}, "", about)
    strips, points = blocks[0], small()
    _, high, wide, _ = strips[0].pictures.shape
    headings = [shortened(strip.title, 24) for strip in strips]
    left, count = text_inches(headings) * any(headings) + GAP, max(len(strip.pictures) for strip in strips)
    across = (6.5 if wide <= 64 else 13.5) * em()
    if sheet.width:
        across = ((sheet.width - left + BETWEEN_BLOCKS) / len(blocks) - BETWEEN_BLOCKS) / count - GAP
        require(across > 0.1, f"{len(blocks) * count} pictures do not fit side by side in {sheet.width:.1f} inches")
    letters = max(5, int((across + GAP) * 72 / (0.55 * points)))

    texts = [line for block in blocks for strip in block for text in strip.captions for line in text.splitlines()]
    is_tight = any(len(line) > letters for line in texts if line.startswith(SIZE))

    def fitted(text: str) -> str:
        lines = (line.removeprefix(SIZE * is_tight) for line in text.splitlines())
        return "\n".join(part for line in lines for part in textwrap.wrap(line, letters, break_long_words=False))

    captions = [[list(map(fitted, strip.captions)) for strip in block] for block in blocks]
    depth = max(text.count("\n") + 1 for block in captions for strip in block for text in strip)
    down, above = across * high / wide, 0.08 + 1.25 * points / 72 * depth
    block_width = count * (across + GAP) + BETWEEN_BLOCKS
    size = sheet.width or left + len(blocks) * block_width, len(strips) * (down + above) + GAP
    axes = sheet.only_axes() if sheet.given else sheet.area(*size, notes).axes(0, 0, *size)
    axes.set_axis_off()
    for row, heading in enumerate(headings):
        top = row * (down + above) + above
        axes.text(left - 0.08, top + down / 2, heading, ha="right", va="center")
        for number, block in enumerate(blocks):
            for column, (picture, text) in enumerate(zip(block[row].pictures, captions[number][row], strict=True)):
                x = left + number * block_width + column * (across + GAP)
                axes.imshow(picture, extent=(x, x + across, top + down, top), interpolation="nearest")
                axes.text(x + across / 2, top - 0.02, text, ha="center", va="bottom", size=points)
    axes.set(xlim=(0, size[0]), ylim=(size[1], 0), aspect="equal")
    return cast(Plot, axes.get_figure(root=True))

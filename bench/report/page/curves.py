"""A section's figures of curves. A caption says what is plotted and how to read it, and ends with the figure's notes.

Which rows were drawn, and on how many images, is for those notes to say, since the figure is what chose them.
"""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from bench.report import export, labels, scores
from bench.report.page.attachments import Attachments
from bench.report.page.drawings import Drawing, Key
from bench.report.page.exhibits import Exhibit
from bench.report.page.names import counted
from bench.report.page.section import Section
from bench.report.plots.style import shortened
from bench.store.cells import NORMAL


class Figure(NamedTuple):
    title: str
    axis_labels: tuple[str, str]
    reading: str
    contents: Callable[[Section, Drawing], tuple[str, pd.DataFrame]]
    """How many models it rests on, and its data."""


def curves(section: Section, attachments: Attachments) -> dict[str, Exhibit]:
    names, found = section.names, {}
    titles = {shortened(printed): title for printed, title in names.in_figures.items()}
    for key, described in FIGURES.items():
        if key in section.not_drawn:
            found[key] = Exhibit(described.title, absent=section.not_drawn[key])
        elif drawing := section.drawings.get(key):
            drawing = drawing._replace(keys=[Key(titles.get(title, title), look) for title, look in drawing.keys])
            extent, data = described.contents(section, drawing)
            caption = " ".join([described.reading, *map(names.in_words, drawing.notes), extent])
            downloads = [attachments.download(f"{key}.csv", export.to_csv(data)), *section.downloads(key, attachments)]
            found[key] = Exhibit(
                described.title, caption, drawing=drawing, axis_labels=described.axis_labels, downloads=downloads
            )
    return found


def _in_legend(section: Section, drawing: Drawing) -> tuple[int, int]:
    """The rows that it names, and their models that have a result."""
    names, named = section.names, {key.title for key in drawing.keys}
    finished = {model for model, _ in section.measured.records}
    rows = [names.seeds[line] for line, title in names.lines.items() if title in named]
    return len(rows), sum(row.name in finished for seeds in rows for row in seeds)


def _against_eps(section: Section, drawing: Drawing) -> tuple[str, pd.DataFrame]:
    rows, models = _in_legend(section, drawing)
    seeds = ", and a curve and its band are means over a row's seeds" * (models > rows)
    cells = scores.attacked(labels.bare(section.results.cells))
    return (
        f"It rests on {counted(models, 'model')} and {section.names.sample}{seeds}.",
        cells[["model", "attack", "eps", "accuracy", "ci_low", "ci_high", "flags"]],
    )


def _against_random(section: Section, _: Drawing) -> tuple[str, pd.DataFrame]:
    seeds = ", each the mean of its seeds" * (len(section.names.models) > len(section.names.lines))
    data = labels.bare(section.plotted["random"])
    return f"A panel has up to two rows{seeds}.", data[["model", "attack", "eps", "n", "random", "worst_case", "flags"]]


def _paths(section: Section, _: Drawing) -> tuple[str, pd.DataFrame]:
    data = scores.of_one_method(labels.bare(section.plotted["scores"]))[0]
    data = data[data["train"].isin([NORMAL, *section.names.attacks])]
    return (
        f"It rests on {counted(data.dropna(subset='score')['model'].nunique(), 'model')} and {section.names.sample}.",
        data[["model", "train", "train_eps", "attack", "score", "doubtful"]],
    )


def _against_steps(section: Section, drawing: Drawing) -> tuple[str, pd.DataFrame]:
    steps = labels.bare(section.plotted["steps"])
    return (
        f"The rows in the key rest on {counted(_in_legend(section, drawing)[1], 'model')} and {section.names.sample}.",
        steps.groupby(["model", "attack", "last_step", "steps"], sort=False)["accuracy"].mean().reset_index(),
    )


def _training(section: Section, _: Drawing) -> tuple[str, pd.DataFrame]:
    data = labels.bare(section.plotted["history"]).dropna(subset="train_robust")
    seeds = ", as means over seeds" * (data["model"].nunique() > data["line"].nunique())
    return (
        f"It shows {counted(data['model'].nunique(), 'adversarially trained model')}{seeds}.",
        data.drop(columns=["line", "table"]),
    )


FIGURES = {
    "accuracy_against_eps": Figure(
        "Accuracy against the attack's size",
        ("ε", "Accuracy (%)"),
        "Accuracy at each size, with a panel for each attack. A row whose curve stays high further to the right is "
        "more robust.",
        _against_eps,
    ),
    "worst_against_random": Figure(
        "The worst case against random points",
        ("ε", "Accuracy (%)"),
        "Accuracy under the attack (solid) and under a few random perturbations of the same size (dotted). The gap is "
        "how far a test with noise would overstate robustness.",
        _against_random,
    ),
    "transfer_paths": Figure(
        "Transfer as the training size grows",
        ("Under its own attack (%)", "Under the other (%)"),
        "Accuracy under the trained distortion (across) and under each other attack (up). Where a path climbs to the "
        "right, robustness carried over; where it falls to the right, one was gained at the other's cost.",
        _paths,
    ),
    "accuracy_against_steps": Figure(
        "Accuracy against attack steps",
        ("Steps", "Accuracy (%)"),
        "Did the attack run for long enough? If a curve still falls at its end, it did not.",
        _against_steps,
    ),
    "overfitting": Figure(
        "Robust accuracy during training",
        ("Epoch", "Robust accuracy (%)"),
        "Accuracy after each epoch, on training images (solid) and on held-out ones (dotted). A gap that widens is "
        "robust overfitting.",
        _training,
    ),
}

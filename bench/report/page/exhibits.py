"""A section's tables and pictures, each with a caption that says only what its data show."""

import base64
import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from bench.report import contents, labels, published
from bench.report.page import sheets, terms
from bench.report.page.attachments import Attachments, Download
from bench.report.page.drawings import Drawing
from bench.report.page.names import counted, meaning_of_size
from bench.report.page.section import Section
from bench.report.page.sheets import Sheet
from bench.units import GREY_LEVELS


@dataclass
class Exhibit:
    title: str
    caption: str = ""
    sheet: Sheet | None = None
    drawing: Drawing | None = None
    axis_labels: tuple[str, str] = ("", "")
    downloads: list[Download] = field(default_factory=list)
    absent: str = ""
    """Why there is nothing to show."""
    notes: list[str] = field(default_factory=list)


def matrices(section: Section, attachments: Attachments) -> dict[str, Exhibit]:
    names, images = section.names, section.names.sample
    rows = len(names.lines) - len(section.collapsed)
    uar = (
        "Each row's accuracy under each attack, summed over the ladder, as a percentage of {whose}. "
        "Read along a row: a high value under an attack that it was not trained against means that robustness carried "
        "over. {count}."
    )
    own = "the best that the models trained against that attack reach at each size (the ATA)"
    transfer = (
        "Take the models that were trained against the distortion at the left, {which}. An entry is Pearson's r "
        "between their ladder means under that distortion and under the attack at the top. Near 1 the two rise and "
        "fall together, and below 0 one is gained at the other's cost. Each r rests on only {points} rows, so read "
        "single entries with care."
    )
    pooled = (
        "Pearson's r between the accuracies under two attacks, {where} their ladders, over the "
        f"{counted(rows, 'row')} that learnt. Near 1, the two attacks put the rows in much the same order."
    )
    described: dict[str, tuple[str, str, str]] = {
        "uar": (
            "Unforeseen attack robustness (UAR) of every row",
            uar.format(whose=own, count="{}"),
            "Trained against",
        ),
        "uar_largest": (
            "Unforeseen attack robustness (UAR) at the largest training size",
            uar.format(whose=own, count="{}"),
            "Trained against",
        ),
        "uar_published": (
            "UAR against the published ATA",
            uar.format(whose="the ATA of Kang et al. 2019", count="{}"),
            "Trained against",
        ),
        "ua2": (
            "UA2",
            "The mean accuracy (%) under the eight ImageNet-UA distortions, at each of their three levels. {}.",
            "Trained against",
        ),
        "transfer_small": (
            "Transfer at small training sizes",
            transfer.format(which="at up to three of its smallest sizes, and any normal one", points="three or four"),
            "Trained against",
        ),
        "transfer_large": (
            "Transfer at large training sizes",
            transfer.format(which="at its three largest sizes", points="three"),
            "Trained against",
        ),
        "pooled_low": (
            "Agreement between attacks at small sizes",
            pooled.format(where="a third of the way up"),
            "Attack",
        ),
        "pooled_high": (
            "Agreement between attacks at large sizes",
            pooled.format(where="five sixths of the way up"),
            "Attack",
        ),
        "overlap": (
            "Do two attacks break the same images?",
            "Of the correctly classified images that either attack breaks at the middle of its ladder, the percentage "
            f"that both break. It is pooled over the {counted(_whole_models(section), 'model')} that finished every "
            f"attack, each on {images}. A low value means that the two find different weaknesses.",
            "Attack",
        ),
    }
    found = {}
    if "uar" not in section.tables:
        omitted = section.results.uar().attrs
        found["uar"] = Exhibit("", absent=f"{omitted['title']}.", notes=list(map(names.in_words, omitted["notes"])))
    for key, (title, caption, corner) in described.items():
        if (table := section.tables.get(key)) is None:
            continue
        if labels.bare(table).isna().all(axis=None):
            notes = [names.in_words(note) for note in table.attrs.get("notes", [])]
            found[key] = Exhibit(title, absent=section.not_drawn.get(key, f"{title}."), notes=notes)
            continue
        scale = (-1, 1) if table.attrs.get("digits") == 2 else (0, 100)
        caption = caption.replace("{}", f"{counted(len(table), 'row')}, on {images}")
        sheet = sheets.matrix(table, names, corner, scale)
        sheets.set_aside(sheet, {names.lines[line] for line in section.collapsed})
        found[key] = Exhibit(title, caption, sheet, downloads=section.downloads(key, attachments))
    return found


def _whole_models(section: Section) -> int:
    records, attacks = section.measured.records, section.names.attacks
    return sum(all((model, attack) in records for attack in attacks) for model in section.names.models)


def listings(section: Section, attachments: Attachments) -> dict[str, Exhibit]:
    names = section.names
    extent = f"{counted(len(names.models), 'model')}, on {names.sample}"
    described = {
        "union": (
            "The union at each rung",
            f"The percentage of images that survive all the attacks at a rung, with its 95% interval. {extent}.",
        ),
        "intervals": (
            "Ladder means with their intervals",
            f"Each model's mean accuracy (%) over each attack's ladder, with its 95% interval. {extent}.",
        ),
        "clean": ("Clean accuracy", f"Accuracy (%) with no attack, and its 95% interval. {extent}."),
        "seeds": (
            "The spread over seeds",
            f"The mean, standard deviation and range of the ladder means (%) of each row's finished seeds. {extent}.",
        ),
        "ata": (
            "ATA, and the model behind each value",
            "At each size of an attack, the best accuracy (%) among the models that were trained against it."
            + " The UAR is measured against these." * ("uar" in section.tables),
        ),
        "competitiveness": (
            "Competitiveness ratios",
            "A model's accuracy as a percentage of the ATA, on average and at worst over all attacks and sizes, and "
            f"clean (Dai et al. 2023). Sizes at which the ATA is zero are left out, and counted. {extent}.",
        ),
        "transfer_summary": (
            "The mean transfer correlation",
            "The mean of the transfer correlations between different distortions, with a 95% interval from resampling "
            "the images. A pair is surely negative if all of its own interval is below zero.",
        ),
    }
    flag_titles = {name: flag.title for name, flag in terms.FLAGS.items()} | {"missing": "Unfinished"}
    found = {}
    for key, (title, caption) in described.items():
        if (table := section.tables.get(key)) is not None and len(table):
            sheet = sheets.listing(table, names, flag_titles)
            if "model" in table.reset_index() and section.collapsed and key != "ata":
                sheets.set_aside(
                    sheet, {names.models[row.name] for line in section.collapsed for row in names.seeds[line]}
                )
            found[key] = Exhibit(title, caption, sheet, downloads=section.downloads(key, attachments))
    return found


def published_uar(section: Section, attachments: Attachments) -> Exhibit:
    table = published.uar()
    return Exhibit(
        "For comparison: the published UAR",
        "Ten ResNet-50 models on ImageNet-100, one normal and the others trained at the largest size, under a targeted "
        "attack. These numbers were not measured here, so compare the pattern and not single entries.",
        sheets.matrix(table, section.names, "Trained against", (0, 100), own=False),
        downloads=attachments.table("published_uar", table),
    )


def distortions(section: Section) -> list[dict]:
    """Each attack's unit and sizes, with a picture at each if the folder has them."""
    names, strips = section.names, contents.previews(section.results)
    found = []
    for attack, column in names.columns.items():
        sizes = names.sizes(attack)
        decimals = [f"{eps / GREY_LEVELS:.3g}" if names.in_grey_levels(attack) else "" for eps in column.ladder]
        pictures = [png(each) for each in strips[attack].pictures] if attack in strips else [""] * (len(sizes) + 1)
        found.append(
            {
                "title": column.title,
                "meaning": meaning_of_size(column),
                "steps": list(zip(["clean", *sizes], ["", *decimals], pictures, strict=True))[attack not in strips :],
            }
        )
    return found


def png(picture: np.ndarray) -> str:
    stream = io.BytesIO()
    Image.fromarray(picture).save(stream, "png")
    return base64.b64encode(stream.getvalue()).decode()

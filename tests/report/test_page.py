"""What report/index.html says, where that needs no browser."""

import html
import json
import re

import numpy as np
import pytest

from analysis.synthetic import column, outcome, plausible, row, write_sweep
from bench.report import contents
from bench.report.page import drawings, terms
from bench.report.page.names import meaning_of_size
from bench.report.plots.style import Plot
from bench.shipped import PACKAGE, option_files


@pytest.fixture
def prose(cli, tmp_path, monkeypatch):
    """The text of the report on the test's folder, with no figures unless they are asked for."""

    def read(*options, figures=False):
        with monkeypatch.context() as patch:
            patch.setattr(*((Plot, "content", lambda *_: b"") if figures else (contents, "figures", lambda *_: [])))
            cli("report", tmp_path, *options, report=True)
        page = (tmp_path / "report" / "index.html").read_text()
        assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
        return " ".join(html.unescape(re.sub(r"(?s)<(script|style|pre).*?</\1>|<[^>]*>", "", page)).split())

    return read


@pytest.mark.parametrize("result", [plausible, lambda *_: None], ids=["finished", "not started"])
def test_one_model_and_one_attack(result, tmp_path, cli):
    write_sweep(tmp_path, [row("linf", 1)], [column("linf", 10, [8])], result)
    cli("report", tmp_path, report=True)
    page = (tmp_path / "report" / "index.html").read_text()
    assert "Not drawn: Pooled correlation" in page and "100 by construction" in page
    assert ("The only row" if result is plausible else "No row has finished every attack") in page


def test_captions_count_the_images_that_each_figure_rests_on(tmp_path, prose):
    def checked_on_few(one, other):
        found = plausible(one, other)
        found.random_images, found.random_survived = 24, [20] * 6
        return found

    write_sweep(tmp_path, [row("none"), row("linf", 3)], [column("linf", 60)], checked_on_few)
    for file in tmp_path.glob("models/*/record.json"):
        definition = {"training": {"monitor_images": 30, "images": 1000}, "model": {}, "distortions": []}
        file.write_text(json.dumps(json.loads(file.read_text()) | {"definition": definition}))
    text = prose(figures=True)
    random, training = (
        re.search(rf"{title} CSV(.*?)Accuracy \(%\)", text, re.I)[1] for title in ("random points", "during training")
    )
    assert "first 24 images" in random and "60 images" not in random
    assert "at most 30 images" in training and "60 images" not in training and "higher than" not in text


def test_sizes_are_in_the_fields_units_on_either_scale(tmp_path, prose):
    write_sweep(tmp_path, [row("linf", 3), row("elastic", 1)], [column("linf", 10), column("elastic", 10)])
    text = prose()
    assert "L∞ ε=8/255" in text and "Elastic ε=2/255" not in text and "L∞ 8/255 is 8 grey levels" in text
    assert not re.search(r"linf|train_rungs|\w\.\w+=", text)
    text = prose("--pixel-range", "1")
    assert "L∞ ε=0.0314" in text and "/255" not in text


def test_a_table_of_single_sizes_speaks_of_no_mean_over_sizes(tmp_path, prose):
    write_sweep(tmp_path, [row("none"), row("linf", 3)], [column("linf", 10, [8]), column("patch", 10, [3])])
    answer = prose().partition("Terms")[2].partition("Does training against")[0]
    assert "over all 2 attacks." in answer and "Under Patch it takes a search" in answer
    assert not re.search("ladder|rung", answer, re.IGNORECASE)


def test_a_best_row_comes_with_what_speaks_against_it(tmp_path, prose):
    flagged = outcome([3] * 10, 6, ("zero_gradient",))
    write_sweep(tmp_path, [row("none"), row("linf", 1)], [column("linf", 10, protocol="random")], lambda *_: flagged)
    text = prose()
    assert "Every row failed a check, this one too" in text and "No adversary was at work here" in text


def test_a_folder_in_which_nothing_learnt_has_no_best_row(tmp_path, prose):
    write_sweep(tmp_path, [row("linf", 1)], [column("linf", 10)], lambda *_: outcome([6] * 10, 6, ("collapsed",)))
    assert "No best row No model learnt anything" in prose()


def test_every_flag_and_shipped_distortion_is_explained():
    checks = (PACKAGE.parent / "docs" / "protocols.md").read_text().split("## Checks")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", checks, re.MULTILINE)) <= terms.FLAGS.keys()
    for name in option_files("distortion"):
        assert re.fullmatch(r"ε is [^/]+\.", meaning_of_size(column(name, 1))), name


def test_a_traced_curve_lies_where_matplotlib_has_it_and_breaks_at_a_gap():
    figure = Plot()
    axes = figure.add_subplot(xscale="log", xlim=(1, 100), ylim=(0, 100), yticks=[0, 50])
    axes.plot([1, 10, 20, 100], [100, 50, np.nan, 0], color="red")
    (panel,), width, height = drawings.traced(figure).panels, drawings.WIDTH, drawings.HEIGHT
    (stroke,) = panel.strokes
    assert stroke.path == f"M0.0 0.0L{width / 2:.1f} {height / 2:.1f}M{width:.1f} {height:.1f}"
    assert stroke.colour == "#ff0000" and panel.y_ticks == [(height, "0"), (height / 2, "50")]

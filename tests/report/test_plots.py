"""Figures that can go into a paper."""

import io
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Text

import bench
from analysis.synthetic import column, outcome, plausible, row, write_sweep
from bench.errors import UsageError
from bench.report.plots.pictures import Strip

PLOTS = {
    "heat_map": lambda results: results.grid(clean=True),
    "correlation_map": lambda results: results.pooled_correlation(),
    "accuracy_against_eps": lambda results: results.cells,
    "accuracy_against_steps": lambda results: results.steps(),
    "worst_against_random": lambda results: results.random(),
    "transfer_paths": lambda results: results.scores(),
    "overfitting": lambda results: results.history(),
    "gallery": lambda _: [[Strip.of_ladder("Fog", np.zeros((4, 8, 8, 3), np.uint8), [1, 2, 4])]],
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    rows = [row("none"), *(row("linf", 3, seed) for seed in (0, 1))]
    rows.append(row("l2", 1, method="trades(beta=3)", method_title="TRADES β=3"))
    columns = [column(name, 200, [2, 8, 32]) for name in ("linf", "l2")]
    return bench.load(write_sweep(tmp_path_factory.mktemp("plots"), rows, columns))


def texts(figure):
    return [each for each in figure.findobj(Text) if each.get_text() and each.get_visible()]


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_is_legible_at_one_columns_width_and_has_no_type_3_font(results, name):
    figure, stream = getattr(bench.plots, name)(PLOTS[name](results), width=3.3, title="Mine"), io.BytesIO()
    figure.savefig(stream, format="pdf")
    assert b"/Type3" not in stream.getvalue() and b"/CIDFontType2" in stream.getvalue()
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert width == 3.3 and min(drawn.min) > -0.01 and drawn.x1 < width + 0.01 and drawn.y1 < height + 0.01
    assert min(each.get_fontsize() for each in texts(figure)) >= 6 and "Mine" in map(Text.get_text, texts(figure))


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_goes_into_the_users_axes_in_the_users_style(results, name):
    with mpl.rc_context({"font.family": "serif"}):
        before, figure = dict(mpl.rcParams), Figure((9, 4))
        mine, other = figure.subplots(1, 2)
        assert getattr(bench.plots, name)(PLOTS[name](results), ax=mine, title="Mine") is figure
        assert dict(mpl.rcParams) == before
    assert figure.axes == [mine, other] and mine.get_title() == "Mine" and not other.has_data()
    assert mine.has_data() or (all(each.has_data() for each in mine.child_axes) and mine.child_axes)
    assert {each.get_fontfamily()[0] for each in texts(mine)} == {"serif"}


def test_a_figure_of_its_own_follows_the_users_style_and_can_do_without_words(results):
    with mpl.rc_context({"font.size": 13, "axes.prop_cycle": mpl.cycler(color=["red", "lime"])}):
        figure = bench.plots.accuracy_against_eps(results.cells, title="", caption=False)
    assert [line.get_color() for line in figure.axes[0].lines] == ["black", "red", "lime"]
    assert figure.axes[0].title.get_fontsize() == 13
    assert "200 images" in figure.caption[0] and not any("images" in each.get_text() for each in texts(figure))


@pytest.mark.filterwarnings("error:Glyph")
def test_a_font_without_our_symbols_borrows_them(results):
    with mpl.rc_context({"font.family": "cmss10"}):
        figure = Figure()
        bench.plots.accuracy_against_eps(results.cells.query("attack == 'linf'"), ax=figure.subplots())
        figure.savefig(io.BytesIO())
    assert figure.axes[0].xaxis.label.get_fontfamily() == ["cmss10", "DejaVu Sans"]


def test_panels_take_an_axes_each_and_bad_options_are_explained(results):
    panels = Figure().subplots(1, 2)
    bench.plots.accuracy_against_eps(results.cells, ax=panels)
    assert [(each.get_title()[:2], len(each.lines)) for each in panels] == [("L∞", 3), ("L2", 3)]
    for options, message in [({"ax": panels}, "one panel"), ({"width": 0}, "from 2"), ({"titel": ""}, "mean 'title'")]:
        with pytest.raises(UsageError, match=message):
            bench.plots.heat_map(results.grid(), **options)


def test_a_small_spread_is_not_rounded_to_zero(results):
    table = results.grid()
    table.attrs["spread"] = {("linf", "l2"): 0.32}
    assert f"{table.loc['linf', 'l2']:.1f} ±0.3" in map(Text.get_text, texts(bench.plots.heat_map(table)))


def test_too_many_columns_for_the_width_become_lines_with_their_marks():
    table = pd.DataFrame(np.arange(46.0).reshape(2, 23), ["a", "b"], [f"attack {each}" for each in range(23)])
    table.attrs = {"doubtful": {("b", "attack 2")}}
    (axes,) = bench.plots.heat_map(table, width=3.3).axes
    assert [each.get_text() for each in axes.get_xticklabels()] == ["a", "b"]
    assert [each.get_text() for each in axes.texts][4:6] == ["2", "25†"]


def test_training_panels_name_the_method_as_the_tables_do(results):
    figure = bench.plots.overfitting(results.history())
    assert [each.get_title() for each in figure.axes] == ["PGD: L∞", "TRADES β=3: L2"]
    assert "200 images" not in " ".join(figure.caption)


def test_a_steps_curve_ends_with_its_attack_and_an_unconverged_one_is_always_drawn(tmp_path):
    def late_break(one, other):
        if one.name != "linf-1-s0":
            return plausible(one, other)
        return replace(outcome([0, 0, 1, 1], 1, ["not_converged"]), broken_at=np.array([[3], [730], [-1], [-1]]))

    rows = [row(name, rung) for name in ("linf", "l2", "fog") for rung in range(1, 7)]
    steps = bench.load(write_sweep(tmp_path, rows, [column("linf", 4, [8])], late_break)).steps()
    (axes,) = bench.plots.accuracy_against_steps(steps).axes
    (dashed,) = [line for line in axes.lines if line.get_linestyle() == "--"]
    assert dashed.get_xydata()[-2:].tolist() == [[500, 75], [730, 50]]
    # The others broke their last image within 3 steps, and the protocol gives every survivor 50.
    assert {line.get_xdata()[-1] for line in axes.lines if line.get_linestyle() == "-"} <= {3, 50}
    assert sum(line.get_linestyle() == "-" for line in axes.lines) == 3


@pytest.mark.parametrize("dpi", [72, 90, 100, 150])
def test_a_caption_is_not_cut_off_at_any_resolution(dpi):
    picture = imread(io.BytesIO(bench.plots.heat_map(bench.published.uar()).content("png", dpi)))
    assert (picture[:, -3:] == 1).all()

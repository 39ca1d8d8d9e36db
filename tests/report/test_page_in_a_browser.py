"""The page as a reader uses it, in Chromium, wide and narrow. Each is a mailed copy, with no other file beside it."""

import io
import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support import unavailable

import bench
from analysis.synthetic import column, outcome, plausible, row, write_sweep
from bench.report import contents
from bench.report.plots.style import Plot
from bench.report.write import write_report
from bench.store.folder import SweepFolder
from bench.store.transfers import Transfer, transfer_file

IMAGES = 100
NAME = "<b>a&b_c%</b></script>"
WIDTHS = [1280, 390]
ATTACKS = ("linf", "l2", "fog")


def one_table(path):
    """31 rows, of which one collapsed and keeps a tenth of the images at every size."""
    rows = [row("none"), *(row(name, rung) for name in (*ATTACKS, "l1", "snow") for rung in range(1, 7))]

    def result(one, other):
        if one.name == "fog-6-s0":
            return outcome(np.where(np.arange(IMAGES) % 10 == 3, 6, -1), 6)
        return replace(
            plausible(one, other), flags=["not_converged"] * ((one.name, other.attack) == ("l2-1-s0", "fog"))
        )

    write_sweep(path, rows, [column(name, IMAGES) for name in ATTACKS], result)
    # Another model's examples broke two images of one cell, from its second size on.
    results = bench.load(path)
    cell = results.measured[0].table.cells["l1-2-s0", "linf"]
    robust = np.flatnonzero(results.outcomes("l1-2-s0", "linf")[2])[:2]
    transfer = Transfer("none-0-s0", "", 50, [0] * 6, [[int(place), 1] for place in robust], [])
    transfer.save(transfer_file(results.folder, cell.id, cell.record, "", 50))


def mixed(path):
    """Seeds, methods, an imported row, unfinished jobs, and ladders of two lengths."""
    rows = [row(NAME, name=NAME, recipe="outside", epochs=None)]
    for seed in range(3):
        rows += [row("linf", 3, seed), row("linf", 3, seed, name=f"t{seed}", method="trades", method_title="TRADES")]

    def result(one, other):
        is_missing = other.attack == "wood" and (one.method == "trades" or one.seed == 2)
        return None if is_missing else plausible(one, other)

    write_sweep(path, rows, [column("linf", IMAGES), replace(column("wood", IMAGES), title=NAME)], result)


def protocols(path):
    """The weak one keeps 20 points more, attacked only the first of two seeds, and has another ladder for L2."""
    seeds = [row("linf", 3, seed) for seed in range(2)]

    def keeping(count):
        return lambda one, other: outcome(np.where(np.arange(IMAGES) < count + 30 * one.seed, 6, 0), len(other.ladder))

    write_sweep(path, seeds, [column(name, IMAGES) for name in ("linf", "l2")], keeping(40))
    weak = [column("linf", IMAGES, protocol="kang2019"), column("l2", IMAGES, [160], "kang2019")]
    write_sweep(path, seeds[:1], weak, keeping(60))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    with pytest.MonkeyPatch.context() as patch:
        # Saving figures is most of a report's time, and other tests read those files.
        patch.setattr(Plot, "content", lambda figure, ending: f"{ending} {id(figure)}".encode())
        for write in (mixed, one_table, protocols):
            if write is not mixed:
                patch.setattr(contents, "figures", lambda *_: [])
            write(root / write.__name__)
            write_report(SweepFolder(root / write.__name__))
            shutil.copy(root / write.__name__ / "report" / "index.html", root / f"{write.__name__}.html")
    return root


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)
        found = browser.new_page(offline=True)
        found.set_default_timeout(20_000)
        expect.set_options(20_000)
        yield found
        browser.close()


@pytest.fixture
def visit(tab, folders):
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: errors.append(message.text),
    }

    def opened(name, width=1280):
        tab.set_viewport_size({"width": width, "height": 700})
        tab.goto((folders / f"{name}.html").as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert errors == []


def shown(page, within="#t1-grid"):
    """The visible lines of a table, by their titles."""
    head, *lines = page.locator(f"{within} table").first.evaluate(
        """table => [...table.rows].filter(row => !row.hidden).map(row => [...row.cells].map(cell =>
            (row.rowIndex ? cell : cell.firstChild.firstChild).textContent.trim()))"""
    )
    return pd.DataFrame(lines, columns=head).set_index(head[0])


def downloaded(page, name):
    with page.expect_download() as download:
        page.locator(f"[data-download='{name}']").first.click()
    assert download.value.suggested_filename == name
    return download.value.path().read_bytes()


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", ["one_table", "mixed", "protocols"])
def test_the_page_opens_with_the_answer_fits_the_window_and_has_no_dead_link(name, width, visit):
    page = visit(name, width)
    expect(page.locator(".tables b" if name == "protocols" else ".headline .figure").first).to_be_in_viewport()
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    expect(page.locator("[data-unpack]:empty")).to_have_count(0)
    faults = page.evaluate("""() => ({
        wider: document.documentElement.scrollWidth - document.documentElement.clientWidth,
        dead: [...document.links].map(link => link.hash.slice(1)).filter(id => !document.getElementById(id)),
        bare: [...document.querySelectorAll('figure')].filter(figure =>
            !figure.querySelector('figcaption p') || !figure.querySelector('[data-download], .ladders')).length,
    })""")
    assert faults == {"wider": 0, "dead": [], "bare": 0}


def test_the_answer_is_the_row_with_the_highest_mean(visit, folders):
    means = bench.load(folders / "one_table").grid().mean(axis=1)
    page = visit("one_table")
    assert means.idxmax() == "l2-64" and page.locator(".headline h2").inner_text() == "L2 ε=64/255"
    assert page.locator(".headline .figure b").inner_text() == f"{means.max():.1f}%"
    assert "collapsed: Fog ε=64/255" in page.locator(".headline").inner_text()


@pytest.mark.parametrize("width", WIDTHS)
def test_the_grid_gives_one_size_sorts_filters_and_keeps_its_headers(width, visit, folders):
    page, expected = visit("one_table", width), bench.load(folders / "one_table").grid(6)
    grid = page.locator("#t1-grid")
    grid.get_by_role("button", name="Union").click()
    grid.get_by_role("button", name="Rung 6").click()
    expect(grid.locator("th[data-attack='0']")).to_have_text("L∞ 32/255")
    table = shown(page)
    assert table.loc["L∞ ε=64/255", "L∞"] == f"{expected.loc['linf-64', 'linf']:.1f}"
    # The collapsed row has the largest union by far, and still comes last and wins nothing.
    unions = table["Union"].str.rstrip("†").astype(float)
    assert unions.idxmax() == unions.index[-1] == "Fog ε=64/255 collapsed" and unions[:-1].is_monotonic_decreasing
    assert grid.locator(".collapsed .best").count() == 0
    assert "Fog ε=64/255" not in grid.locator(".verdict").last.inner_text()

    corner = grid.locator(".scroll").evaluate("""scroll => {
        scroll.scrollIntoView();
        scroll.scrollTo(999, 999);
        const box = scroll.getBoundingClientRect(), edge = query => scroll.querySelector(query).getBoundingClientRect();
        const head = edge('thead th:last-child').top - box.top, side = edge('tbody tr:last-child th').left - box.left;
        return [scroll.scrollTop > 0, scroll.scrollLeft > 0, Math.round(head), Math.round(side)];
    }""")
    assert corner == [True, width < 500, 0, 0]

    grid.get_by_label("Training size").select_option("Rung 3")
    assert len(shown(page)) == 5
    grid.get_by_label("Find a row").fill("linf")
    grid.get_by_label("One attack").select_option("Fog at every size")
    expect(grid.locator("h3")).to_contain_text("under Fog")
    assert shown(page).shape == (1, 8) and shown(page).index[0] == "L∞ ε=8/255"


@pytest.mark.parametrize("width", WIDTHS)
def test_a_cell_opens_its_curve_intervals_and_flag(width, visit, folders):
    page, cells = visit("one_table", width), bench.load(folders / "one_table").cells
    cell = page.locator("#t1-grid tr", has_text="L2 ε=2/255").locator("td").last
    cell.click(position={"x": 4, "y": 4})
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("heading")).to_have_text("L2 ε=2/255, attacked with Fog")
    own = cells.query("model == 'l2-1-s0' and attack == 'fog'")
    assert dialog.locator("td").all_text_contents()[:-1] == [
        f"{each.accuracy:.1f} {each.ci_low:.1f}–{each.ci_high:.1f}" for each in own.itertuples()
    ]
    assert dialog.locator("circle").count() == 6 and "Not converged" in dialog.inner_text()
    assert dialog.evaluate("each => each.scrollWidth <= each.clientWidth")
    page.keyboard.press("Escape")
    cell.get_by_role("link").click()
    flag = page.locator("#t1-flag-not_converged")
    expect(flag).to_be_in_viewport()
    assert "What to do" in flag.inner_text() and "L2 ε=2/255 under Fog" in flag.inner_text()


def test_a_cell_names_the_images_that_transfer_broke(visit):
    page = visit("one_table")
    page.locator("#t1-grid td", has_text="‡").click()
    expect(page.locator("dialog h2")).to_have_text("L1 ε=4/255, attacked with L∞")
    first, second, *_ = page.locator("dialog td").all_text_contents()
    assert "transfer" not in first and "2 broken by transfer" in second
    page.locator("dialog").get_by_role("link").click()
    expect(page.locator("#t1-transferred")).to_be_in_viewport()


def test_the_keyboard_reaches_a_cell_and_a_term_explains_itself(visit):
    page = visit("one_table")
    page.locator("#t1-grid .scroll").focus()
    for key in ("ArrowDown", "ArrowDown", *["ArrowRight"] * 4, "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog h2")).to_have_text("L∞ ε=2/255, attacked with L2")
    page.keyboard.press("Escape")
    page.locator("#t1-grid .term", has_text="Union").click()
    expect(page.get_by_role("tooltip")).to_contain_text("survive every attack")


def test_downloads_are_what_is_shown(visit, folders):
    page, report = visit("one_table"), folders / "one_table" / "report"
    page.get_by_role("button", name="Rung 2").click()
    table = pd.read_csv(io.BytesIO(downloaded(page, "accuracy_rung2.csv")), index_col=0)
    assert table["linf-2"].tolist() == pytest.approx(bench.load(report.parent).grid(2)["linf"].tolist())
    assert table["union of attacks"].tolist() == shown(page)["Union"].str.rstrip("†").astype(float).tolist()
    assert downloaded(page, "uar_largest.tex") == (report / "uar_largest.tex").read_bytes()
    page, report = visit("mixed"), folders / "mixed" / "report"
    for name in ("accuracy_against_eps.pdf", "cells.csv"):
        assert downloaded(page, name) == (report / name).read_bytes()


def test_the_dark_scheme_follows_the_system_and_the_button(visit):
    page = visit("one_table", 390)

    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 60")

    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Light or dark").click()
    assert not is_dark()
    page.emulate_media(color_scheme="light")
    page.get_by_role("button", name="Contents").click()
    page.get_by_role("link", name="Flags and checks").click()
    expect(page.locator("#t1-flags h2")).to_be_in_viewport()


def test_seeds_gaps_and_strange_names(visit):
    page = visit("mixed")
    assert "Only 10 of 14 evaluations" in page.locator("#t1-answer").inner_text()
    table = shown(page)
    assert table.loc["TRADES: L∞ ε=8/255", ["Mean", NAME]].tolist() == ["–", "–"] and "±" not in table.loc[NAME, "L∞"]
    assert "* ±" in table.loc["PGD: L∞ ε=8/255", NAME] and "TRADES" not in page.locator(".leaders").inner_text()
    assert b"a\\&b\\_c\\%" in downloaded(page, "accuracy_ladder_mean.tex")
    dialog = page.get_by_role("dialog")
    for line, wanted in (
        ("TRADES", "no result yet"),
        ("PGD", "2 of 3 seeds"),
        ("a&b", f"{NAME}, attacked with {NAME}"),
    ):
        page.locator("#t1-grid tbody tr", has_text=line).locator("td").last.click()
        expect(dialog).to_contain_text(wanted)
        page.keyboard.press("Escape")
    assert NAME in page.locator("figure .legend li").all_inner_texts()
    assert page.locator("b", has_text="a&b_c%").filter(has_not_text=NAME).count() == 0
    page.get_by_label("Method").select_option("TRADES")
    assert list(shown(page).index) == ["TRADES: L∞ ε=8/255"]


def test_protocols_stand_side_by_side_on_the_models_and_threats_that_they_share(visit):
    page = visit("protocols")
    assert shown(page, "#protocols-1").to_numpy().tolist() == [["L∞ 1/255 to 32/255", "40.0", "60.0"]]
    assert "differ in the sizes or settings of L2" in page.locator("#protocols-1").inner_text()
    assert "do not compare one with another" in page.locator("#overview").inner_text()
    page.locator("#protocols-1").get_by_role("button", name="Rung 3").click()
    expect(page.locator("#protocols-1 td.words")).to_have_text(["L∞ 4/255", "L2 160/255"])
    assert page.locator("article:visible").count() == 1
    page.locator(".tables").get_by_text("Kang et al. 2019").click()
    expect(page.locator("article:visible .warning").first).to_contain_text("An untargeted attack can leave far less")
    page.locator(".tables").get_by_text("Standard").click()
    expect(page.locator("article:visible .figure")).to_contain_text("55.0%")

"""Sizes as the field writes them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DISTORTIONS, FOR_GREY, TINY, ladder

import bench
from bench.cli.config import Composer
from bench.cli.inherit import inherited_settings
from bench.distortions.sizes import checked_sizes
from bench.planning.planner import Planner
from bench.planning.trained_rows import TrainingPlanner

SMALL, LARGE = (3, 32, 32), (3, 224, 224)


def sizes(name, given, shape=SMALL, pixel_range=255, **settings):
    return checked_sizes(bench.distortion(name, **settings), [given], "epsilons", shape, pixel_range)[0]


@pytest.mark.parametrize(
    ("name", "given", "pixel_range", "expected"),
    [
        ("linf", "8/255", 255, 8),
        ("linf", " 8. / 255.0", 1, 8),
        ("linf", "0.1/255", 255, 0.1),
        ("linf", 8 / 255, 1, 8),
        ("linf", 0.3, 1, 76.5),
        ("l2", 0.5, 1, 127.5),
        ("l2", "128/255", 255, 128),
        ("l1", 12, 1, 3060),
        ("gabor", 0.1, 1, 25.5),
        ("ua_jpeg", "3/255", 255, 3 / 255),
        ("snow", 0.25, 1, 0.25),
        ("elastic", 0.5, 1, 0.5),
        ("elastic", "1/4", 255, 0.25),
        ("l2", 0, 255, 0),
    ],
)
def test_what_a_size_means(name, given, pixel_range, expected):
    assert sizes(name, given, pixel_range=pixel_range) == expected


@given(st.integers(1, 2550))
def test_the_three_ways_to_write_a_size_give_the_same_number(tenths):
    size = tenths / 10
    assert sizes("linf", size / 255, pixel_range=1) == sizes("linf", f"{size}/255") == size


@pytest.mark.parametrize(
    ("name", "given", "options", "message"),
    [
        ("linf", 0.3, {}, "probably mean 76.5"),
        ("linf", 8 / 255, {}, "write 8 or '8/255'"),
        ("l2", 0.5, {}, "probably mean 127.5"),
        ("l2", 3.9, {"shape": (1, 32, 32)}, "too small"),
        ("l1", 12, {}, "probably mean 3060"),
        ("l2", 4, {"shape": LARGE}, "probably mean 1020"),
        ("l1", 75, {"shape": LARGE}, "probably mean 19125"),
        ("linf", 8, {"pixel_range": 1}, "probably mean '8/255'"),
        ("linf", 8, {"pixel_range": 256}, "1 or 255"),
        ("linf", "1/2", {}, "either scale"),
        ("elastic", "8/255", {}, "no brightness"),
        ("elastic", "1/0", {}, "divides by zero"),
        ("linf", "-8/255", {}, "negative"),
        ("linf", "8/255/2", {}, "not a number"),
    ],
)
def test_a_size_in_the_wrong_units_is_refused_with_the_one_that_was_meant(name, given, options, message):
    with pytest.raises(ValueError, match=message):
        sizes(name, given, **options)


@pytest.mark.parametrize("name", DISTORTIONS)
def test_the_shipped_ladders_pass_the_guard(name):
    for data, shape in (("fashion-mnist", (1, 32, 32)), ("cifar10", SMALL), ("imagenet100", LARGE)):
        if name in FOR_GREY or shape[0] == 3:
            assert sizes(name, ladder(name, data)[0], shape) == ladder(name, data)[0]


def test_python_takes_either_scale_and_answers_in_the_one_given():
    def dark(images):
        return torch.stack([0.5 + 6 / 255 - images.mean((1, 2, 3)), 0 * images[:, 0, 0, 0]], 1)

    data = dark, torch.full((2, 1, 4, 4), 0.5), [0, 0], "linf"
    text, unit = bench.evaluate(*data, ["4/255", 8]), bench.evaluate(*data, [4 / 255, "8/255"], pixel_range=1)
    assert text.accuracy.tolist() == unit.accuracy.tolist() == [100, 0]
    assert text.epsilons.tolist() == [4, 8] and unit.epsilons.tolist() == [4 / 255, 8 / 255]


def run(*arguments, folder=None):
    (found,) = Composer([str(folder)] if folder else []).runs(list(map(str, arguments)), multirun=False)
    return found


def ids(*arguments, folder=None):
    planner = TrainingPlanner(
        run("rows=[linf,l2]", "columns=[linf,l2,fog]", "train_rungs=1", *arguments, folder=folder).settings()
    )
    planner.add_sweep(plan := planner.plan_in({}), True)
    return {*plan.trainings, *plan.evaluations}


def test_the_command_line_and_yaml_give_the_same_jobs_in_any_units(tmp_path):
    expected = ids("distortions.linf.ladder=[8,76.5]", "distortions.l2.ladder=[127.5]")
    assert ids("distortions.linf.ladder=[8/255,76.5/255]", "distortions.l2.ladder=127.5/255") == expected
    assert ids("distortions.linf.ladder=[8/255,0.3]", "distortions.l2.ladder=[0.5]", "pixel_range=1") == expected
    assert (
        ids("distortions.linf.ladder=[8,76.5]", "distortions.l2.ladder=[0.5]", "distortions.l2.pixel_range=1")
        == expected
    )
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "field.yaml").write_text(
        "# @package _global_\npixel_range: 1\ndistortions:\n  linf:\n    ladder: [8/255, 0.3]\n"
        "  l2:\n    ladders:\n      fashion-mnist: [0.5]\n"
    )
    assert ids("experiment=field", folder=tmp_path) == expected
    assert ids("pixel_range=1") == ids()


@pytest.mark.parametrize("name", ["linf", "l2"])
def test_a_tiny_size_on_purpose(name):
    with pytest.raises(ValueError, match="allow_tiny"):
        ids(f"distortions.{name}.ladder=[0.3]")
    assert ids(f"distortions.{name}.ladder=[0.3]", f"distortions.{name}.allow_tiny=true") != ids()


def test_tables_show_sizes_either_way(cli, tmp_path):
    arguments = [each for each in TINY if "ladder" not in each] + ["columns=[l2,elastic]", "rows=l2", "out=out"]
    printed = cli("run", *arguments, "distortions.l2.ladder=[0.25,0.5]", "pixel_range=1", report=True)
    assert "sizes for pixels from 0 to 1" in printed
    assert "L2 ε=0.5 " in (tmp_path / "out" / "report" / "grid.md").read_text()
    cli("report", "out", "--pixel-range", "255", report=True)
    assert "L2 ε=127.5 " in (tmp_path / "out" / "report" / "grid.md").read_text()

    usual, unit = bench.load("out"), bench.load("out", pixel_range=1)
    assert list(usual.outcomes("l2", "l2"))[2:] == [63.75, 127.5] and list(unit.outcomes("l2", "l2"))[2:] == [0.25, 0.5]
    assert list(unit.full_grid())[:3] == ["l2-0.25", "l2-0.5", f"elastic-{ladder('elastic', 'fashion-mnist')[0]:g}"]
    assert unit.uar().equals(usual.uar())
    for scale in (1, 255):
        settings = inherited_settings(run("out=out", f"pixel_range={scale}"))
        assert Planner(settings).threat("l2").ladder == [63.75, 127.5]

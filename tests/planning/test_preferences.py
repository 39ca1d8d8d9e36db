"""What a protocol or a recipe chooses for a distortion, and results of its other versions."""

import pytest
from support import TINY, facts, image_folder, ladder

import bench
from bench.cli.config import Composer
from bench.cli.inherit import inherited_settings
from bench.distortions.fog import Fog
from bench.planning.planner import Planner
from bench.planning.trained_rows import TrainingPlanner
from bench.store.plans import StoredPlan

THREE = ("fog", "gabor", "snow")


def run(*arguments):
    (found,) = Composer([]).runs([str(each) for each in arguments], multirun=False)
    return found


def planned(*arguments):
    planner = TrainingPlanner(run(*arguments).settings())
    planner.add_sweep(plan := planner.plan_in({}), False)
    return plan


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return ["dataset=folder", f"dataset.root={image_folder(tmp_path_factory.mktemp('large'), size=(224, 224))}"]


@pytest.mark.parametrize(
    ("arguments", "in_row", "in_column"),
    [
        ("", True, True),
        ("protocol=kang2019", True, False),
        ("protocol=kang2019 protocol.steps=20", True, False),
        ("train.recipe=kang2019", False, True),
        ("train.recipe=kang2019 protocol=kang2019", False, False),
        ("train.recipe=kang2019 protocol=kang2019 distortions.gabor.band=true", True, True),
        ("distortions.gabor.band=false", False, False),
        ("protocol=kang2019 protocol.distortions.gabor.band=true", True, True),
    ],
)
def test_the_recipe_sets_the_band_of_a_row_and_the_protocol_that_of_a_column(arguments, in_row, in_column):
    plan = planned("rows=gabor", "columns=gabor", *arguments.split())
    ((training,), (evaluation,)) = plan.trainings.values(), plan.evaluations.values()
    assert training.definition["distortions"][0]["settings"] == {"band": in_row}
    assert evaluation.definition["distortion"]["settings"] == {"band": in_column}


@pytest.mark.parametrize("name", THREE)
def test_at_224_px_the_paper_keeps_its_ladders(name, large):
    def sizes(*arguments):
        (cell,) = planned(*large, f"rows={name}", f"columns={name}", *arguments).cells
        return cell.row.train_eps[0], cell.column.ladder

    own, published = ladder(name, "imagenet100"), bench.published.ata("imagenet100").query("attack == @name")["eps"]
    assert sizes() == (own[3], own) and own[0] < published.min()
    assert sizes("protocol=kang2019") == (own[3], list(published))
    assert sizes("train.recipe=kang2019") == (published.iloc[3], own)
    for key in ("ladder", "ladders.imagenet100"):
        assert sizes("protocol=kang2019", "train.recipe=kang2019", f"distortions.{name}.{key}={own}") == (own[3], own)


@pytest.mark.parametrize(
    ("stored", "asked", "band", "first_size"),
    [
        ("protocol=kang2019", "", False, 6.25),
        ("protocol=kang2019", "protocol=standard", True, ladder("gabor", "imagenet100")[0]),
        ("", "protocol=kang2019", False, 6.25),
        ("protocol=kang2019 distortions.gabor.band=true distortions.gabor.ladder=[3]", "", True, 3),
        ("distortions.gabor.ladder=[3]", "protocol=kang2019", False, 3),
        ("protocol=kang2019", "distortions.gabor.band=true", True, 6.25),
    ],
)
def test_an_outside_row_inherits_the_users_choices_and_not_another_protocols(
    stored, asked, band, first_size, large, tmp_path
):
    plan = planned(*large, "rows=none", "columns=gabor", f"out={tmp_path}", *stored.split())
    StoredPlan.of(plan.study, plan.cells, plan.settings).save(plan.folder)
    threat = Planner(inherited_settings(run(large[1], f"out={tmp_path}", *asked.split()))).threat("gabor")
    assert (threat.definition.settings, threat.ladder[0]) == ({"band": band}, first_size)


@pytest.mark.parametrize(
    ("wish", "message"),
    [("{gabro:{band:false}}", "did you mean 'gabor'"), ("{gabor:false}", "own file"), ("[gabor]", "maps names")],
)
def test_a_faulty_preference_is_refused(wish, message):
    with pytest.raises(ValueError, match=message):
        planned(f"protocol.distortions={wish}")


@pytest.mark.parametrize(
    ("again", "lines"),
    [
        ("rows=fog seed=1", ["none", "fog"]),
        ("rows=fog train_rungs=1 columns=linf", ["none", "fog"]),
        ("rows=none columns=fog", ["none"]),
    ],
)
def test_two_versions_of_a_distortion_share_no_table(again, lines, quick, monkeypatch):
    common = ["run", *TINY, "out=out", "columns=[linf,fog]", "distortions.fog.ladder=[16,64]"]
    with monkeypatch.context() as earlier:
        earlier.setattr(Fog, "version", 1)
        quick(*common, "rows=[none,fog]")
    before = bench.load("out").cells

    assert "3 finished evaluations are outdated" in quick(*common, *again.split())

    results = bench.load("out")
    (measured,) = results.measured
    definitions = [record["definition"] for record in (*measured.models.values(), *measured.records.values())]
    used = [each for one in definitions for each in one.get("distortions", [one.get("distortion")])]
    assert {each["version"] for each in used if each["target"].endswith("Fog")} == {Fog.version}
    assert list(results.grid().index) == lines and results.grid().loc["none", "linf"] >= 0
    assert facts(before) <= facts(results.cells) and len(bench.load("out", outdated=True).cells.query("rung > 0")) == 7

"""A result is measured on the split, with the protocol and at the sizes that its label says."""

import json
import shutil
from pathlib import Path

import pytest
from support import BRIEF, finished, image_folder, write

import bench
from bench.errors import UsageError

BRIGHTNESS = """
from torch import nn

def build():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    model[2].weight.data = model[2].weight.new_tensor([[-1, -1, -1], [1, 1, 1]])
    model[2].bias.data = model[2].bias.new_tensor([1.5, -1.5])
    return model
"""
EVALUATE = ["evaluate", "model=factory", "model.factory=brightness.build", "out=out", "--config-dir", "mine"]
PETS = ["dataset=folder", "dataset.root=pets", "columns=linf", "protocol=random"]


@pytest.fixture
def pets(tmp_path):
    write(tmp_path, {"mine/brightness.py": BRIGHTNESS})
    return image_folder(tmp_path / "pets", counts=[("val", 4), ("test", 3)])


def count_images_by_split():
    return {column.split: column.images for table in bench.load("out").catalogue.tables for column in table.columns}


def test_two_splits_need_a_choice_and_are_two_current_tables(pets, quick):
    with pytest.raises(UsageError, match=r"dataset\.split=test or dataset\.split=val"):
        quick(*EVALUATE, *PETS)
    with pytest.raises(UsageError, match="did you mean 'test'"):
        quick(*EVALUATE, *PETS, "dataset.split=tset")
    for split in ("val", "test"):
        assert f"{split} split" in quick(*EVALUATE, *PETS, f"dataset.split={split}")
    quick("attack", "out=out", "columns=l2", "--config-dir", "mine")
    assert count_images_by_split() == {"val": 8, "test": 6} and len(finished(Path("out"), "evals")) == 4
    assert set(bench.load("out").cells["outdated"]) == {""}


@pytest.mark.parametrize("unlabelled", ["test", "test/images", "val"])
def test_a_split_without_classes_is_no_candidate(unlabelled, pets, quick):
    shutil.rmtree(pets / (name := unlabelled.partition("/")[0]))
    write(pets, {f"{unlabelled}/0.png": "unread"})
    quick(*EVALUATE, *PETS)
    assert list(count_images_by_split()) == ["val" if name == "test" else "test"]


def test_a_table_of_format_2_keeps_the_split_that_it_was_measured_on(pets, quick):
    quick(*EVALUATE, *PETS, "dataset.split=val")
    (file,) = Path("out/plans").glob("*.json")
    plan = json.loads(file.read_text())
    del plan["columns"][0]["split"], plan["settings"][0]["dataset"]["split"], plan["settings"][0]["format"]
    del plan["settings"][0]["fingerprints"][0]["aliases"]
    file.write_text(json.dumps(plan))
    quick(*EVALUATE, *PETS, "dataset.split=test", "columns=l2")
    quick("attack", "out=out", "columns=pixel", "--config-dir", "mine")
    cells = bench.load("out").cells
    assert set(cells["outdated"]) == {""} and set(cells.query("n == 8")["attack"]) == {"clean", "linf", "pixel"}


@pytest.mark.parametrize(("side", "first_l2_size"), [(32, 40), (224, 150)])
def test_other_data_is_measured_with_the_directorys_protocol_and_sizes(side, first_l2_size, pets, quick, tmp_path):
    given = ["columns=[linf,l2]", "distortions.linf.ladder=[3,5]", "protocol.steps=2", "dataset.split=val"]
    quick(*EVALUATE, *PETS, *given)
    image_folder(tmp_path / "other", size=(side, side), counts=[("test", 2)])
    quick(*EVALUATE, "dataset.root=other")
    cells = bench.load("out").cells.query("dataset == 'other' and rung > 0")
    sizes = cells.groupby("attack")["eps"].agg(list).to_dict()
    assert set(cells["protocol"]) == {"random(steps=2)"} and list(sizes) == ["l2", "linf"]
    assert sizes["linf"] == [3, 5] and sizes["l2"][0] == first_l2_size


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("rows=linf", [True]),
        ("rows=linf method=pgd", [True]),
        ("rows=linf method=trades", [False]),
        ("rows=linf method=pgd+ema", [False]),
        ("rows=[linf,mart:linf]", [False, False]),
        ("rows=linf -m method=pgd,trades", [False, False]),
        ("rows=linf method=trades train.random_eps=true", [True]),
    ],
)
def test_a_command_that_names_another_method_trains_at_the_full_size(arguments, expected, cli, monkeypatch):
    plans = []
    monkeypatch.setattr("bench.cli.run.launch", lambda planned, _: plans.extend(planned) or 0)
    cli("run", *BRIEF, *arguments.split())
    assert [job.training.random_eps for job in plans[0].trainings.values()] == expected

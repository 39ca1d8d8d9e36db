"""format_1/ was written by version 0.1.0 with the three commands below, and format_1_cells.csv is its report's."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import facts, finished, image_folder

import bench

HERE = Path(__file__).parent
COMMON = [
    *("run", "model.width=2", "train.epochs=1", "train.steps=1", "train.monitor_images=4", "protocol.steps=10"),
    *("protocol.min_steps=10", "distortions.linf.ladder=[2,8]", "train_rungs=1", "out=out"),
]
FIRST = [
    *(*COMMON, "rows=[none,linf,fog]", "columns=[linf,l1,fog]", "distortions.l1.ladder=[200]"),
    *("distortions.fog.ladder=[64]", "train.images=4000", "eval.images=20"),
]
SECOND = [*COMMON, "rows=linf", "columns=linf", "train.images=4000", "eval.images=10"]
THIRD = [*COMMON, "rows=none", "columns=linf", "dataset=folder", "dataset.root=pets", "train.batch_size=4"]


@pytest.fixture
def out(tmp_path):
    image_folder(tmp_path / "pets", ending="bmp")
    return shutil.copytree(HERE / "format_1", tmp_path / "out")


def test_it_opens_whole_and_unchanged(out):
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    cells, reported = bench.load(out).cells, pd.read_csv(HERE / "format_1_cells.csv").dropna(subset="accuracy")
    keys = ["model", "attack", "eps", "n", "accuracy"]
    assert set(reported[keys].itertuples(False, None)) < set(cells[keys].itertuples(False, None))
    assert set(cells["cell_id"]) - {""} == set(finished(out, "evals")) and set(cells["outdated"]) == {""}
    assert bench.load_model(out, "fog")(torch.rand(2, 1, 32, 32)).shape == (2, 10)
    assert before == {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}


def test_its_jobs_stay_finished_but_for_fog_and_l1(out, quick):
    jobs, numbers = finished(out), facts(bench.load(out).cells)
    for command in (SECOND, THIRD):
        quick(*command)
    assert finished(out) == jobs and json.loads((out / "sweep.json").read_text()) == {"format": 3}
    quick(*FIRST)
    again = sorted(name.partition("-")[0] for name, _ in finished(out).items() - jobs.items())
    assert again == ["fog"] * 4 + ["l1"] * 3 + ["linf"]  # The last is the new fog row's.
    results = bench.load(out)
    assert (
        numbers < facts(results.cells) and results.cells.query("outdated != '' and rung > 0")["cell_id"].nunique() == 7
    )
    assert results.grid(variant="eval.images=20").notna().all(axis=None)


def test_a_column_can_be_added_to_its_tables(out, quick):
    quick("attack", "columns=pixel", "out=out", "dataset.root=pets")
    assert list(bench.load(out).grid(dataset="pets")) == ["linf", "pixel"]


def test_its_fingerprint_stands_for_one_set_of_pictures_only(out, quick, tmp_path):
    quick(*THIRD)
    shutil.copy(tmp_path / "pets/val/cat/0.bmp", tmp_path / "pets/val/dog/0.bmp")
    assert "the test images" in quick(*THIRD)
    assert bench.load(out).clean(dataset="pets")["accuracy"].item() == 87.5


@pytest.mark.parametrize("changes", [{"survived": [48, 0]}, {"survived": [0, 0]}, {"clean": 1}])
def test_a_changed_count_is_found_without_a_seal(changes, out, quick):
    for file in out.glob("evals/linf-*/record.json"):
        if (record := json.loads(file.read_text()))["images"] == 10:
            file.write_text(json.dumps(record | changes))
    assert bench.load(out).cells.query("n == 10")["accuracy"].isna().all()
    assert "damaged" in quick(*SECOND)
    assert bench.load(out).cells.query("n == 10")["accuracy"].notna().all()

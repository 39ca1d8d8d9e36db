"""format_2/ was written by the release with format 2, from `FORMAT_2_COMMANDS`. format_2_cells.csv has its cells."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import facts, finished, write
from user_code import FORMAT_2_COMMANDS as COMMANDS
from user_code import SOURCES, draw_tensor, write_extra_images, write_user_code, write_weights

import bench
from bench.errors import UsageError

FIXTURES = Path(__file__).parent


def edit_json(file, function):
    content = json.loads(file.read_text())
    function(content)
    file.write_text(json.dumps(content))


def set_plan_times(directory, seconds_from_now):
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds_from_now))
    for file in directory.glob("plans/*.json"):
        edit_json(file, lambda plan: plan.update(created=created))


@pytest.fixture
def out(tmp_path):
    """The stored sweep, as if it had been planned after the user's files were written."""
    write_user_code(tmp_path)
    set_plan_times(directory := shutil.copytree(FIXTURES / "format_2", tmp_path / "out"), 0)
    return directory


def list_outdated(directory):
    cells = bench.load(directory).cells
    return cells[cells["outdated"] != ""].groupby("model")["outdated"].first().to_dict()


def test_it_opens_whole_and_unchanged(out):
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    assert facts(bench.load(out).cells) == facts(pd.read_csv(FIXTURES / "format_2_cells.csv"))
    assert not list_outdated(out) and before == {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}


def test_unaffected_jobs_stay_finished_and_then_survive_a_comment(out, quick, tmp_path):
    jobs, numbers = finished(out), facts(bench.load(out).cells)
    for comment in ("", "# A comment.\n"):
        write(tmp_path, {name: comment + text for name, text in SOURCES.items()})
        for name in ("plain", "trades", "mixing", "pretrained", "zero_shot"):
            quick(*COMMANDS[name])
    quick(*COMMANDS["trades"], "method.beta=3")
    assert finished(out) == jobs and facts(bench.load(out).cells) == numbers and not list_outdated(out)
    quick(
        "attack", "out=out", "rows=[mixing,first]", "columns=l2", "distortions.l2.ladder=[40]", "--config-dir", "mine"
    )
    assert len(finished(out, "models")) == 6 and len(finished(out)) > len(jobs) and not list_outdated(out)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("pretrained", lambda: write_weights("first.pt", 1)),
        ("mixing", lambda: write_extra_images("extra.npz", 1)),
        ("mixing", lambda: write(Path(), {"mine/losses.py": SOURCES["mine/losses.py"].replace("square().", "abs().")})),
    ],
)
@pytest.mark.parametrize("is_seen_first", [False, True])
def test_a_changed_input_outdates_its_training(name, change, is_seen_first, out, quick):
    if is_seen_first:
        quick(*COMMANDS[name])
    change()
    set_plan_times(out, -5)
    quick(*COMMANDS[name])
    (outdated,) = list_outdated(out)
    assert name in outdated and len(finished(out, "models")) == 7


def test_a_network_that_drew_a_mask_is_trained_again(out, quick):
    with pytest.raises(UsageError, match="were not recorded"):
        quick("attack", "out=out", "columns=l2", "--config-dir", "mine")
    quick(*COMMANDS["masked"])
    (outdated,) = list_outdated(out)
    assert "Masked" in outdated and bench.load(out).clean(arch="nets.Masked")["accuracy"].iloc[0] > 2 * 100 / 10


def test_a_second_zero_shot_head_is_not_served_the_first_ones_result(out, quick):
    quick(*COMMANDS["zero_shot"])
    torch.save(draw_tensor(1, 10, 64), "embeddings.pt")
    quick(*COMMANDS["zero_shot_twin"])
    current = bench.load(out).cells.query("outdated == '' and recipe == 'outside'")
    assert current.groupby("model")["model_id"].first().nunique() == 2


def test_timm_rows_from_several_gpus_and_their_children_are_outdated(quick, tmp_path):
    write_user_code(tmp_path)
    run = [*COMMANDS["plain"], "model=timm/test_resnet", "model.factory=null", "train.images=16", "eval.images=2"]
    quick(*run)
    (record,) = tmp_path.glob("out/models/*/record.json")
    quick(*run, "model=small", "rows=none", "train.start_from=linf")
    edit_json(record, lambda content: content["run"].update(processes=2))
    assert not list_outdated("out")  # A later version's record.
    edit_json(record, lambda content: content["run"].pop("dropped"))
    assert ["without some of their activations" in reason for reason in list_outdated("out").values()] == [True] * 2
    with pytest.raises(UsageError, match="is outdated, because version 0"):
        quick(*run, "model=small", "rows=none", "train.start_from=linf")
    quick(*run)
    quick("remove", "outdated=true", "out=out")
    jobs = finished(tmp_path / "out")
    quick(*run)
    assert finished(tmp_path / "out") == jobs and len(jobs) == 2 and record.parent.name not in jobs


def test_a_sampled_fingerprint_stands_only_for_files_older_than_its_plan(quick, tmp_path, monkeypatch):
    from support import BRIEF, image_folder

    root = image_folder(tmp_path / "data", ending="bmp")
    run = ["run", *BRIEF, "dataset=folder", "dataset.root=data", "train.images=20", "eval.images=8", "rows=none"]
    with monkeypatch.context() as patch:
        patch.setattr("bench.data.folders.digest_files", lambda *_: "sampled")
        quick(*run)
    for file in tmp_path.glob("out/plans/*.json"):
        edit_json(file, lambda plan: plan["settings"][0].pop("format"))
    monkeypatch.setattr("bench.planning.legacy_ids.MAX_UNSAMPLED_BYTES", 0)
    jobs, stale = finished(tmp_path / "out"), shutil.copytree(tmp_path / "out", tmp_path / "stale")
    set_plan_times(tmp_path / "out", 0)
    quick(*run)
    quick("attack", "out=out")
    assert finished(tmp_path / "out") == jobs and not list_outdated("out")

    file = root / "val" / "cat" / "3.bmp"
    file.write_bytes(file.read_bytes()[:-30] + np.full(30, 255, np.uint8).tobytes())
    set_plan_times(stale, -5)
    for directory in ("out", "stale"):
        assert "images, or their sampling, changed" in quick(*run, f"out={directory}")

"""`bench transfer` identifies a source by its model id and its weights."""

import json
import re
import shutil

import pytest
import torch
from support import BRIEF, image_folder, write

import bench
from bench.store.transfers import _seal, transfer_file

NETWORKS = """
import torch

class Brightness(torch.nn.Module):
    def __init__(self, sign):
        super().__init__()
        self.sign, self.weight = sign, torch.nn.Parameter(torch.tensor([-20.0, 20.0]))

    def forward(self, images):
        return self.sign * (images.mean((1, 2, 3)) - 0.47)[:, None] * self.weight

def build_plain():
    return Brightness(1)

def build_inverted():
    return Brightness(-1)
"""


@pytest.fixture
def evaluate_model(quick, tmp_path):
    """Both networks have the same weights, and gradients of opposite sign."""
    write(tmp_path, {"code/networks.py": NETWORKS})
    image_folder(tmp_path / "images", size=(8, 8), counts=(("train", 2), ("val", 4)))
    torch.save({"weight": torch.tensor([-20.0, 20.0])}, tmp_path / "weights.pt")

    def evaluate(name, network):
        quick(
            *(
                "evaluate",
                "model=factory",
                f"model.factory=networks.build_{network}",
                "--config-dir",
                "code",
                "model.allow_chance=true",
                "model.mean=0",
                "model.std=1",
                "model.weights=weights.pt",
                f"name={name}",
            ),
            *("dataset=folder", "dataset.root=images", "columns=linf", "distortions.linf.ladder=[200]"),
            *("protocol.steps=2", "protocol.checks=false", "train.steps=1", "out=out", "--config-dir", "code"),
        )

    return evaluate


@pytest.fixture
def run_transfer(quick):
    """Runs the dry run and the real run, checks that they list the same tasks, and returns those."""

    def run(output_directory="out"):
        arguments = "transfer", "protocol.steps=10", f"out={output_directory}", "--config-dir", "code"
        pattern = r" linf examples of ([a-z]+)\S* on (\d+) rows"
        expected = re.findall(f"would try{pattern}", quick(*arguments, "dry_run=true"))
        assert re.findall(f"trying{pattern}", quick(*arguments)) == expected
        return [(name, int(target_count)) for name, target_count in expected]

    return run


def get_matrix(sweep_directory):
    return bench.load(sweep_directory).transfer_matrix("linf").drop("All attacks").to_dict("index")


def convert_to_legacy_files(sweep_directory, source_name):
    """Keeps the files of one source, under the path and with the keys that they had before `source_model`."""
    results = bench.load(sweep_directory)
    for cell in results.catalogue.cells:
        legacy_file = transfer_file(results.folder, cell.id, cell.record, cell.record["weights_digest"], 10)
        for file in list(legacy_file.parent.glob("*.json")):
            content = json.loads(file.read_text())
            file.unlink()
            del content["seal"], content["source_model"]
            if content["source"].startswith(source_name):
                legacy_file.write_text(json.dumps(content | {"seal": _seal(content)}))


# The inverted network misclassifies every clean image. Its examples move away from the plain network's boundary.
EXPECTED = {"plain": {"plain": 0, "inverted": 0}, "inverted": {"plain": 100, "inverted": 0}}


@pytest.fixture
def transferred_sweep(evaluate_model, run_transfer, tmp_path):
    evaluate_model("plain", "plain")
    evaluate_model("inverted", "inverted")
    assert run_transfer() == [("plain", 2), ("inverted", 2)]
    return tmp_path / "out"


def test_models_with_the_same_weights_are_different_sources(transferred_sweep, run_transfer):
    assert get_matrix(transferred_sweep) == EXPECTED
    assert run_transfer() == []


def test_a_legacy_file_counts_only_for_the_source_that_it_names(transferred_sweep, run_transfer):
    convert_to_legacy_files(transferred_sweep, "inverted")
    assert get_matrix(transferred_sweep) == {"inverted": EXPECTED["inverted"]}
    assert run_transfer() == [("plain", 2)]
    assert get_matrix(transferred_sweep) == EXPECTED


def test_merged_legacy_files_with_one_path_keep_their_sources(transferred_sweep, run_transfer, quick, tmp_path):
    convert_to_legacy_files(shutil.copytree(transferred_sweep, tmp_path / "other"), "plain")
    convert_to_legacy_files(transferred_sweep, "inverted")
    quick("merge", "out", "other", "out=merged")
    assert get_matrix(tmp_path / "merged") == EXPECTED and run_transfer("merged") == []


def test_a_damaged_legacy_file_is_replaced(transferred_sweep, run_transfer):
    convert_to_legacy_files(transferred_sweep, "plain")
    next(transferred_sweep.glob("transfers/*/*.json")).write_text("{")
    assert run_transfer() == [("plain", 1), ("inverted", 2)]
    assert not bench.load(transferred_sweep).folder.damaged


def test_one_model_under_two_names_is_attacked_once(evaluate_model, run_transfer, tmp_path):
    for name, network in (("plain", "plain"), ("alias", "plain"), ("inverted", "inverted")):
        evaluate_model(name, network)
    assert run_transfer() == [("plain", 2), ("inverted", 2)]
    matrix = get_matrix(tmp_path / "out")
    assert matrix["alias"] == matrix["plain"] and matrix["inverted"] == {"plain": 100, "alias": 100, "inverted": 0}


def test_a_merged_copy_of_a_row_keeps_its_transfers(quick, run_transfer, tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    quick("run", *BRIEF, "columns=linf")
    with monkeypatch.context() as patch:
        # Other weights under the same ids, as another kind of CPU gives.
        patch.setattr("torch.optim.SGD.step", lambda *_: None)
        quick("run", *BRIEF[:-1], "columns=linf", "out=other")
    assert len(run_transfer()) == len(run_transfer("other")) == 2
    quick("merge", "out", "other", "out=merged")
    assert sum("~" in model_id for model_id in set(bench.load(tmp_path / "merged").cells["model_id"])) == 2
    assert [target_count for _, target_count in run_transfer("merged")] == [2] * 4
    assert bench.load(tmp_path / "merged").transfer_matrix("linf").notna().sum().tolist() == [5] * 4

"""What `bench transfer` breaks is a fact of its own, and counts everywhere."""

import shutil

import numpy as np
import pytest
import torch
from support import BRIEF, finished

import bench
from analysis.synthetic import column, outcome, row, write_sweep
from bench.attacks.search.attack import Search
from bench.devices.fast_path import FastPath
from bench.distortions.pixel_norms import PixelNorm
from bench.draws import Draws
from bench.errors import UsageError
from bench.evaluation.transfer import Source, as_fact, fooled_by
from bench.report import export
from bench.store.transfers import transfer_file


def brighter_than(level):
    """Class 0 if the mean pixel is above so many grey levels."""
    return lambda images: (images.mean((1, 2, 3)) - level / 255)[:, None] * torch.tensor([20.0, -20.0])


def test_examples_go_to_the_edge_of_the_set_and_not_just_across_the_sources_boundary():
    images, labels = (
        torch.tensor([101, 106, 130, 90.0]).view(-1, 1, 1, 1).expand(-1, 1, 8, 8) / 255,
        torch.zeros(4).long(),
    )
    source = Source.of(brighter_than(100), bench.distortion("linf"), [2.0, 8.0, 16.0], 0, 10, FastPath(), None)
    examples = source.examples(images.contiguous(), labels, 0)
    # Also for the last image, which the source gets wrong as it is.
    np.testing.assert_allclose(255 * (images[:, None] - examples).mean((2, 3, 4)), [[2, 8, 16]] * 4, atol=0.01)
    fooled, is_random = fooled_by(brighter_than(87), examples, labels, Draws.seeded(0, torch.arange(4)), None)
    assert fooled.astype(int).tolist() == [[0, 0, 1], [0, 0, 0], [0, 0, 0], [0, 1, 1]] and not is_random


def test_a_distortion_that_trains_with_its_own_search_transfers_with_it():
    class StaysPut(Search):
        def for_training(self, threat, loss, steps, draws):
            return torch.zeros_like(threat.images)

    class Searched(PixelNorm):
        search = StaysPut()

    images = torch.full((2, 1, 8, 8), 0.5)
    source = Source.of(brighter_than(100), Searched("linf"), [16.0], 0, 10, FastPath(), None)
    assert torch.equal(source.examples(images, torch.zeros(2).long(), 0)[:, 0], images)


def test_a_random_target_is_known_as_one():
    def noisy(images):
        return brighter_than(100)(images) + 0.01 * torch.randn(len(images), 2)

    examples = torch.tensor([0.2, 0.6]).view(2, 1, 1, 1, 1).repeat(1, 1, 1, 8, 8)
    fooled, is_random = fooled_by(noisy, examples, torch.zeros(2).long(), Draws.seeded(0, torch.arange(2)), None)
    assert fooled.tolist() == [[True], [False]] and is_random


def with_transfer(path, fooled, counts=True):
    """Normal survives 3, 3, 1 and 0 rungs on the four images, and the last is wrong when clean."""
    own = outcome([3, 3, 1, -1], 3)
    results = bench.load(write_sweep(path, [row("none")], [column("linf", 4, [2, 4, 8])], lambda *_: own))
    (cell,) = results.catalogue.cells
    file = transfer_file(results.folder, cell.id, cell.record, "", 50)
    as_fact("source", "", 50, np.array(fooled, bool), own.clean, own.survived, counts).save(file)
    return file


def test_a_break_counts_at_its_rung_and_above_in_every_table(tmp_path):
    with_transfer(tmp_path, [[0, 1, 0], [0, 0, 0], [0, 1, 1], [1, 1, 1]])
    results = bench.load(tmp_path)
    assert results.cells["accuracy"].tolist() == [75, 75, 25, 25]
    assert results.cells["transfer_broken"].tolist() == [0, 0, 1, 1] and set(results.cells["flags"]) == {""}
    assert results.outcomes("none", "linf").iloc[0, 2:].tolist() == [True, False, False]
    assert results.union()["accuracy"].tolist() == [75, 25, 25]
    assert results.paper_table("linf@8").to_numpy().tolist() == [[75, 25]]
    assert results.transfer_matrix("linf@4").to_dict() == {"Normal": {"Normal": 25, "All attacks": 25}}
    for table in (results.grid(), results.union(), results.intervals(), results.paper_table(), results.breaking_size()):
        assert "up to 1 for Normal under L∞" in export.to_markdown(table)


def test_many_breaks_put_the_cell_in_doubt_and_lucky_ones_do_not_count(tmp_path):
    with_transfer(tmp_path / "many", np.ones((4, 3)))
    assert bench.load(tmp_path / "many").cells["flags"].tolist() == ["", *["transfer_stronger"] * 3]
    assert bench.load(tmp_path / "many").union()["in_doubt"].all()
    with_transfer(tmp_path / "lucky", np.ones((4, 3)), counts=False)
    assert bench.load(tmp_path / "lucky").transfer_matrix("linf@2")["Normal"].tolist() == [0, 75]


def test_an_edited_fact_is_named_as_damaged(tmp_path, cli):
    file = with_transfer(tmp_path, np.ones((4, 3)))
    file.write_text(file.read_text().replace("[0, 0], ", ""))
    assert f"{file.name} is truncated or damaged" in cli("report", tmp_path)


def test_the_command_mends_a_weak_attack_and_its_facts_follow_their_cells(quick, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Search, "run", lambda *_: None)
        quick("run", *BRIEF, "columns=linf", "distortions.linf.ladder=[2,8,128]")
    out = tmp_path / "out"
    before, records = bench.load(out).cells, finished(out)
    shutil.copytree(out, tmp_path / "without")
    assert "would try" in quick("transfer", "out=out", "dry_run=true") and not (out / "transfers").exists()

    printed = quick("transfer", "columns=linf", "protocol.steps=5", "out=out")
    after = bench.load(out).cells
    assert "count as broken" in printed and finished(out) == records
    assert after["transfer_broken"].sum() > 0
    assert (before["accuracy"] - after["accuracy"]).tolist() == (10 * after["transfer_broken"]).tolist()
    matrix = bench.load(out).transfer_matrix("linf@128")
    assert matrix.shape == (3, 2) and matrix.loc["All attacks"].tolist() == matrix.min().tolist()
    assert "trying" not in quick("transfer", "protocol.steps=5", "out=out")

    quick("merge", "without", "out", "out=both")
    assert bench.load(tmp_path / "both").cells.equals(after)
    quick("remove", "rows=none", "out=both")
    left = bench.load(tmp_path / "both").cells
    assert left["accuracy"].tolist() == after.loc[after["train"] == "linf", "accuracy"].tolist()
    assert len(list(tmp_path.glob("both/transfers/*"))) == 1

    quick("attack", "protocol=random", "out=out")
    assert not bench.load(out).select(protocol="random").cells["transfer_broken"].any()
    for key, message in [
        (f"table={bench.load(out).tables['table'].iloc[-1]}", "protocol=random would no longer be"),
        ("columns=fog", "unknown column 'fog'"),
        ("rows=linf", "it takes two rows"),
        ("eval.images=4", "its only keys are"),
    ]:
        with pytest.raises(UsageError, match=message):
            quick("transfer", key, "out=out")

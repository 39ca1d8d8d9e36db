"""Adversarial images, and which of them are real breaks."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import bench
from bench.errors import UsageError

GREYS = torch.tensor([101, 106, 130, 90.0]).view(-1, 1, 1, 1).repeat(1, 1, 8, 8) / 255
BRIEF = bench.Protocol(steps=20, min_steps=0, checks=False)


def brighter_than_100(images):
    return (images.mean((1, 2, 3)) - 100 / 255)[:, None] * torch.tensor([20.0, -20.0])


def attacked(model, **options):
    return bench.evaluate(model, GREYS, [0] * 4, "linf", [8, 2], BRIEF, training_steps=0, **options)


def test_an_image_that_was_wrong_already_is_no_break():
    result = attacked(brighter_than_100, keep_examples=True)
    assert result.is_break.astype(int).tolist() == [[1, 1], [1, 0], [0, 0], [0, 0]]
    assert result.predictions.tolist() == [[1, 1], [1, 0], [0, 0], [1, 1]]
    assert attacked(brighter_than_100).is_break is None


def test_a_nan_counts_as_broken_but_is_no_break():
    def fails_when_changed(images):
        is_flat = (255 * images - (255 * images).round()).abs().amax((1, 2, 3)) + images.std((1, 2, 3)) < 1e-4
        is_known = torch.isin((255 * images[:, 0, 0, 0]).round(), (255 * GREYS).round())
        return brighter_than_100(images) * torch.where(is_flat & is_known, 1, torch.nan)[:, None]

    result = attacked(fails_when_changed, keep_examples=True)
    assert not result.survived.any() and not result.is_break.any()


def test_the_command_saves_images_that_fool_the_model_within_their_size(trained_sweep, robust_model, cli, tmp_path):
    shutil.copytree(trained_sweep, tmp_path / "out", ignore=shutil.ignore_patterns("report"))
    cli("examples", "row=linf", "columns=linf", "eval.images=8", "protocol.checks=false", "out=out")
    (file,) = tmp_path.glob("out/examples/*.npz")
    assert {each.suffix for each in file.parent.iterdir()} == {".npz", ".csv", ".png", ".pdf"}
    with np.load(file) as saved:
        images, labels, is_break = torch.from_numpy(saved["adversarial"]), saved["labels"], saved["is_break"]
        reach = 255 * np.abs(saved["adversarial"] - saved["clean"][:, None]).max((2, 3, 4))
        assert saved["sizes"].tolist() == [2, 8, 32] and (reach <= saved["sizes"] + 1e-3).all()
        assert list(saved["ids"]) == list(bench.load(trained_sweep).outcomes("linf", "linf").index[:8])
    wrong = robust_model(images.flatten(0, 1)).argmax(1).view(8, 3).numpy() != labels[:, None]
    assert is_break.any() and wrong[is_break].all()
    assert pd.read_csv(file.with_suffix(".csv"))["is_break"].tolist() == is_break.flatten().tolist()
    with pytest.raises(UsageError, match="name a folder and its row"):
        cli("examples", "out=out")

"""The scores that Kang et al. published, through our functions."""

import pandas as pd
import pytest
from support import ladder

from bench import published
from bench.evaluation.protocols import named_protocol
from bench.report.correlations import transfer_summary


@pytest.fixture
def imagenet(test_data):
    return pd.read_csv(test_data / "kang2019-uar.csv").query("dataset == 'imagenet100'")


def test_the_published_table(imagenet):
    sizes = published.ata("imagenet100").query("rung == 6").set_index("attack")["eps"].to_dict() | {"none": 0}
    largest = imagenet[imagenet["train_eps"] == imagenet["train"].map(sizes)]
    table = largest.pivot(index="train", columns="attack", values="uar").reindex_like(published.uar())
    assert table.shape == (10, 9) and table.round().astype(int).equals(published.uar())


@pytest.mark.parametrize(("sizes", "mean", "negative"), [("small", 0.76, 7), ("large", 0.25, 27)])
def test_the_published_transfer_correlations(imagenet, sizes, mean, negative):
    scores = imagenet.query("attack != 'jpeg_l1'").rename(columns={"uar": "score"})
    found = transfer_summary(scores, scores[["score"]].to_numpy()).loc[sizes]
    assert (found["pairs"], round(found["mean"], 2), found["negative"]) == (72, mean, negative)


@pytest.mark.parametrize("dataset", ["cifar10", "imagenet100"])
def test_the_shipped_ladders_are_the_published_ones(dataset):
    for attack, rungs in published.ata(dataset).groupby("attack"):
        own = named_protocol("kang2019").distortions.get(attack, {}).get("ladders", {})
        assert rungs["eps"].tolist() == own.get(dataset, ladder(attack, dataset))

"""Prints the tables of docs/findings.md from the sweeps in results/, and draws the published table beside them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import bench
from bench.report import labels
from bench.report.export import to_markdown
from bench.report.intervals import binomial, bounded_mean

REPOSITORY = Path(__file__).parents[1]
RESULTS = REPOSITORY / "results"
MONITORED_IMAGES = 200


def with_interval(value: float, low: float, high: float, doubtful: bool = False, digits: int = 0) -> str:
    return f"{value:z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f}){labels.DOUBT * bool(doubtful)}"


def independent_difference(first: float, second: float, images: int) -> tuple[float, float, float]:
    """Of two accuracies on different images, with Newcombe's way of joining their two intervals."""
    shares = np.array([first, second])
    low, high = binomial(np.round(shares * images / 100), np.full(2, images))
    down, up, gap = shares - low, high - shares, first - second
    return gap, gap - np.hypot(down[0], up[1]), gap + np.hypot(up[0], down[1])


def by_attack(results: bench.Results, lines: dict[str, dict]) -> pd.DataFrame:
    titles = pd.Index(labels.titles(results.cells, "attack", lines), name="Attack")
    return pd.DataFrame(lines.values(), titles)


def random_against_worst(sweep: bench.Results) -> pd.DataFrame:
    """What a random point breaks counts as broken, so the gap is itself a share of the images."""
    lines = {}
    for line in sweep.random().query("train == 'none' and rung == 3").itertuples():
        gap = line.random - line.worst_case
        low, high = binomial(round(gap * line.n / 100), line.n)
        lines[line.attack] = {
            "ε": f"{line.eps:.3g}",
            "Random": f"{line.random:.0f}",
            "Worst case": f"{line.worst_case:.0f}",
            "Gap": with_interval(gap, low, high, bool(line.flags)),
        }
    return by_attack(sweep, lines)


def protocols_against_standard(protocols: bench.Results) -> pd.DataFrame:
    standard, lines = protocols.select(protocol="standard"), {}
    for line in standard.intervals().itertuples():
        ours = standard.outcomes(line.model, line.attack).iloc[:, 2:].mean(axis=1)
        lines[line.attack] = {"standard": with_interval(line.accuracy, line.ci_low, line.ci_high, line.in_doubt, 1)}
        for name in ("random", "kang2019", "thorough"):
            other = protocols.select(protocol=name)
            difference = (other.outcomes(line.model, line.attack).iloc[:, 2:].mean(axis=1) - ours).to_numpy()
            doubtful = line.in_doubt or other.intervals().set_index("attack").at[line.attack, "in_doubt"]
            lines[line.attack][f"{name} adds"] = with_interval(
                100 * difference.mean(), *bounded_mean(difference, -1), doubtful, 1
            )
    return by_attack(standard, lines)


def transfer(sweep: bench.Results) -> pd.DataFrame:
    """Normal training is one of only four points behind each small-size r, so it is also shown left out."""
    adversarial = sweep.with_rows(list(sweep.grid().index.drop("none"))).transfer_summary().loc[["small"]]
    summary = pd.concat(
        [sweep.transfer_summary(), adversarial.rename(index={"small": "small, without normal training"})]
    )
    lines = {
        line.Index: {
            "Mean r": with_interval(line.mean, line.ci_low, line.ci_high, line.in_doubt, 2),
            "Negative pairs": f"{line.negative} of {line.pairs}",
            "With their whole interval": line.surely_negative,
        }
        for line in summary.itertuples()
    }
    return pd.DataFrame(lines.values(), pd.Index(lines, name="Training sizes"))


def wrong_distortion_against_none(sweep: bench.Results) -> pd.DataFrame:
    """Per training rung, how the pairs of a row and another attack fare beside normal training."""
    rows = sweep.cells.drop_duplicates("model").query("train != 'none'")
    lines = {}
    for rung, group in rows.groupby("train_rung"):
        pairs = pd.concat([sweep.compare(row.model, "none").drop(row.train) for row in group.itertuples()])
        sure = pairs[~pairs["in_doubt"].astype(bool)]
        better, worse = (sure["ci_low"] > 0).sum(), (sure["ci_high"] < 0).sum()
        lines[rung] = {
            "Better": better,
            "Worse": worse,
            "Within the interval": len(sure) - better - worse,
            "Flagged": len(pairs) - len(sure),
        }
    return pd.DataFrame(lines.values(), pd.Index(lines, name="Training rung"))


def overfitting_gaps(results: bench.Results) -> pd.DataFrame:
    history = results.history()
    last = history.dropna(subset="train_robust").groupby("line", sort=False).last()
    lines = []
    for line in last.itertuples():
        gap = with_interval(*independent_difference(line.train_robust, line.held_out_robust, MONITORED_IMAGES))
        lines.append({"Training images": line.train_robust, "Held out": line.held_out_robust, "Gap": gap})
    return pd.DataFrame(lines, pd.Index(labels.titles(history, "line", last.index), name="Trained against"))


def ata_beside_published(sweep: bench.Results) -> pd.DataFrame:
    both = sweep.ata().merge(bench.published.ata("cifar10"), on=["attack", "rung", "eps"], suffixes=("", "_published"))
    lines: dict[str, dict] = {}
    for line in both.itertuples():
        ours = f"{line.ata:.0f}{labels.DOUBT * line.in_doubt}"
        lines.setdefault(line.attack, {})[f"Rung {line.rung}"] = f"{ours} / {line.ata_published:.0f}"
    return by_attack(sweep, lines).fillna("other ε")


def agreement_with_published(sweep: bench.Results) -> float:
    """Pearson's r between the two UAR tables, over the cells of a distortion and another attack."""
    theirs = bench.published.uar().drop("none")
    ours = sweep.trained_at(6).uar().reindex_like(theirs)
    apart = ~np.eye(len(theirs), dtype=bool)
    return np.corrcoef(ours.to_numpy()[apart], theirs.to_numpy()[apart])[0, 1]


def passages() -> Iterator[str]:
    folders = ("cifar10-jpeg", "fashion-mnist-protocols", "cifar10-jpeg-overfitting")
    sweep, protocols, long = (bench.load(RESULTS / name) for name in folders)
    tables = [
        random_against_worst(sweep),
        protocols_against_standard(protocols),
        transfer(sweep),
        wrong_distortion_against_none(sweep),
        overfitting_gaps(long),
        ata_beside_published(sweep),
    ]
    yield from map(to_markdown, tables)
    yield f"r = {agreement_with_published(sweep):.2f}"


if __name__ == "__main__":
    print(*passages(), sep="\n")
    (REPOSITORY / "docs" / "published_uar.png").write_bytes(bench.plots.heat_map(bench.published.uar()).content("png"))

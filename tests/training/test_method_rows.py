"""Methods, recipes, networks and seeds as a user names them."""

import re
import shlex

import numpy as np
import pytest
import torch
from scipy.stats import ttest_ind
from support import BRIEF, REPOSITORY, finished, write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bench
from analysis.synthetic import column, outcome, row, write_sweep
from bench.errors import UsageError
from bench.report import export

RUN = ["run", *BRIEF]
PAGE = (REPOSITORY / "docs" / "adding-a-method.md").read_text()
MINE = ["--config-dir", "mine"]


def test_the_page_runs_as_it_is_written(quick, tmp_path):
    write(tmp_path, dict(re.findall(r"^`(mine/\S+)`:\n\n```\w+\n(.*?)```", PAGE, re.M | re.S)))
    blocks = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)).replace("\\\n", "")
    commands = [shlex.split(line, comments=True)[1:] for line in blocks.splitlines() if line.startswith("bench ")]
    brief = [each for each in BRIEF if not each.startswith(("rows=", "out=", "model.", "columns="))]
    _, checked, compared, own_network = (quick(*each, *(brief if each[0] == "run" else [])) for each in commands)
    assert "keeps the contract" in checked and "can run it as a CUDA graph" in checked
    assert "at the full ε" in compared and "± is the standard deviation over a row's 2 seeds" in compared
    assert "nets.build(width=16)" in own_network and "pairing:linf" in own_network
    names = {}
    exec("".join(re.findall(r"\n\n```python\n(import bench\n\nr = .*?)```", PAGE, re.S)), names)
    assert list(names["r"].grid().index) == ["linf", "trades:linf", "pairing:linf"]
    assert set(names["r"].cells["method"]) == {"pgd", "trades", "pairing"}


def method(body, top=""):
    code = f"import torch, bench\nimport torch.nn.functional as F\n{top}\nclass Mine(bench.Method):\n    {body}\n"
    return {"mine/method/mine.yaml": "_target_: my_method.Mine", "mine/method/my_method.py": code}


LOSS = "def loss(self, model, views, labels):\n        return "
USUAL = "F.cross_entropy(model(views['attacked']), labels)"


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (method(f"{LOSS}{USUAL[:-1]}, reduction='none')"), "add .mean"),
        (method(f"{LOSS}{USUAL}.detach()"), "does not depend on the weights"),
        (method(f"{LOSS}{USUAL.replace('attacked', 'adv')}"), r"KeyError: 'adv' \(in loss, my_method.py:6"),
        (method(f"{LOSS}{USUAL.replace('attacked', 'clean')}"), "a quarter of the size"),
        (method(f"{LOSS}-{USUAL}"), "sign"),
        (
            method(f"{LOSS}{USUAL} * (1 + next(COUNT) % 5)", "import itertools\nCOUNT = itertools.count()"),
            "two runs differ",
        ),
        (
            method(
                f"def start(self, *_):\n        self.n = iter(range(1, 9999)).__next__\n    {LOSS}{USUAL} / self.n()"
            ),
            "resumed ends the same: .* differs",
        ),
        (method("def update(self, model, optimiser, closure):\n        closure()"), "no weight has changed"),
        (method("def views(self, images, *_):\n        return images"), "must return a dict"),
        (method("def result(self, model):\n        return None"), r"result\(\) must be"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_check_explains_a_faulty_method(files, said, cli, tmp_path):
    write(tmp_path, files)
    assert re.search(f"FAIL.*{said}", cli("check", "mine", "model.width=8", "train.epochs=2", *MINE, status=1))


def test_a_method_that_cannot_take_a_step_is_refused_before_the_queue(cli, tmp_path):
    write(tmp_path, method(f"{LOSS}1.0"))
    with pytest.raises(UsageError, match=r"method=mine cannot train small-w4: .*one number"):
        cli(*RUN, "method=mine", *MINE)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("method=trade", "did you mean 'trades'"),
        ("method=trades+mart", "-m method=trades,mart"),
        ("method=trades method.bta=1", "did you mean 'beta'"),
        ("method=trades method.beta=-1", "beta=-1 must be"),
        ("method.beta=1", "needs method=NAME"),
        ("rows=trades", "is a method"),
        ("rows=mart:linf method=trades", "would train nothing"),
        ("train.start_from=linf", "has none"),
        ("+model.args.width=4", "need model=factory"),
    ],
)
def test_a_mistake_is_explained(arguments, message, cli):
    with pytest.raises(UsageError, match=message):
        cli(*RUN, *arguments.split())


def test_methods_share_a_table_and_pgd_trains_nothing_again(quick, tmp_path):
    quick(*RUN)
    before = finished(tmp_path / "out")
    quick(*RUN, "-m", "method=pgd,trades", "method.beta=6,1", "seed=0,1", "train.random_eps=true", report=True)
    results = bench.load("out")
    assert before.items() < finished(tmp_path / "out").items() and len(finished(tmp_path / "out", "models")) == 8
    assert list(results.grid().index) == ["none", "linf", "trades:linf", "trades(beta=1):linf"]
    assert "U(0, ε)" in results.grid().attrs["about"] and "$\\pm$" in (tmp_path / "out/report/grid.tex").read_text()
    (curves,) = tmp_path.glob("out/scratch/tensorboard/trades-linf-8*s1-*")
    assert EventAccumulator(str(curves)).Reload().Scalars("step/loss")[0].value > 0


def test_an_edit_to_a_method_trains_its_rows_again(quick, tmp_path):
    for factor in (1, 2):
        write(tmp_path, method(f"{LOSS}{factor} * {USUAL}"))
        printed = quick(*RUN, "method=mine", *MINE)
    assert "the code of my_method.Mine has changed" in printed and len(finished(tmp_path / "out", "models")) == 3


def test_a_users_recipe_is_data(quick, tmp_path):
    text = "targeted: true\noptimiser: {_target_: torch.optim.AdamW}\nlearning_rate: 0.002\nshipped: {warm_up: 0.1}\n"
    write(tmp_path, {"mine/recipe/adam.yaml": text})
    quick(*RUN, "train.recipe=adam", "rows=linf", *MINE)
    (training,) = (each["definition"]["training"] for each in bench.load("out").measured[0].models.values())
    assert training["targeted"] and training["optimiser"] == {"_target_": "torch.optim.AdamW"}
    assert (training["learning_rate"], training["warm_up"], training["weight_decay"]) == (0.002, 0.1, 5e-4)


def first_layer(name):
    return next(bench.load_model("out", name).parameters())


def test_a_row_is_fine_tuned_from_a_row_or_a_checkpoint(quick, cli, tmp_path):
    quick(*RUN, "rows=linf+l2", "method=eat_tuned", "method.train.learning_rate=1e-9", "method.train.epochs=1")
    quick(*RUN, "rows=l2", "train.start_from=linf", "train.learning_rate=1e-9", "model.width=null")
    lines = list(bench.load("out").grid().index)
    assert lines == [
        "linf",
        "eat_tuned(epochs=1,learning_rate=1e-09):linf+l2",
        "pgd(start_from=linf-8,learning_rate=1e-09,random_eps=True):l2",
    ]
    torch.save({"model": bench.load_model("out", "linf").network.state_dict()}, "net.pt")
    checkpoint = ["model.weights=net.pt", "model.mean=0.5", "model.std=0.25", "model.allow_chance=true"]
    quick(*RUN, "rows=none", *checkpoint, "train.learning_rate=1e-9")
    for name in (*lines[1:], "pgd(start_from=net):none"):
        torch.testing.assert_close(first_layer(name), first_layer("linf"))


def test_the_seeds_of_a_fine_tuned_method_share_a_line(quick):
    quick(*RUN, "-m", "rows=linf+l2", "columns=linf", "method=eat_tuned", "seed=0,1")
    results = bench.load("out")
    assert list(results.grid().index) == ["linf", "eat_tuned:linf+l2"] and results.cells["model_id"].nunique() == 4


def test_two_methods_are_compared_over_their_seeds(tmp_path):
    held = {"pgd": [2, 3, 4], "trades": [5, 7, 9]}  # Of ten images, for each seed.
    rows = [row("linf", 1, seed, method=name, name=f"{name}{seed}") for name in held for seed in range(3)]

    def result(one, _):
        return outcome([1] * held[one.method][one.seed] + [0] * (10 - held[one.method][one.seed]), 1)

    results = bench.load(write_sweep(tmp_path, rows, [column("linf", 10, [1])], result))
    found, expected = (
        results.compare("trades", "pgd").loc["linf"],
        ttest_ind([50, 70, 90], [20, 30, 40], equal_var=False),
    )
    assert found[["difference", "first_better", "second_better", "first_seeds"]].tolist() == pytest.approx(
        [40, 7, 0, 3]
    )
    np.testing.assert_allclose(
        found[["seeds_low", "seeds_high", "seeds_p"]].astype(float), [*expected.confidence_interval(), expected.pvalue]
    )
    assert results.compare("trades:linf", "linf").equals(results.compare("trades", "pgd"))
    assert results.compare("trades0", "pgd0").loc["linf", "difference"] == pytest.approx(30)
    assert "| 70.0 ±20.0 |" in export.to_markdown(results.grid())

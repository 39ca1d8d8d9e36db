"""Whatever the user wrote is used, or refused by name."""

import pytest
from support import write

from bench.cli.config import Composer
from bench.errors import UsageError


def settings(tmp_path, files, *arguments):
    return Composer([write(tmp_path, files)]).runs(list(arguments), multirun=False)[0].settings()


@pytest.mark.parametrize("head", ["", "# @package _global_\n", "\ufeff# @package _global_\r\n", "\ufeff", "---\n"])
@pytest.mark.parametrize("ending", ["yaml", "yml"])
def test_an_experiment_is_read_however_it_was_saved(head, ending, tmp_path):
    text = f"{head}defaults:\n  - cifar10\n  - override /dataset: mine\nrows: [fog]\ntrain:\n  epochs: 3\n"
    files = {f"experiment/e.{ending}": text, "dataset/mine.yaml": f"{head}dataset:\n  source: folder\n  size: 32\n"}
    found = settings(tmp_path, files, "experiment=e")
    assert (found.rows, found.train.epochs, found.model.arch, found.dataset.size) == (["fog"], 3, "resnet56", 32)


@pytest.mark.parametrize(
    ("text", "typed", "model"),
    [
        ("model: {arch: resnet20, width: 4}", "", ("builtin", "resnet20", 4)),
        ("model: {arch: resnet20, width: 4}", "model=resnet56", ("builtin", "resnet56", None)),
        ("model: {source: timm, arch: vit}", "model=small", ("builtin", "small", None)),
        ("model: {arch: resnet20}", "model=timm/vit", ("timm", "vit", None)),
        ("model: {width: 4}", "model=resnet56", ("builtin", "resnet56", 4)),
        ("model: resnet20", "model.width=2", ("builtin", "resnet20", 2)),
        ("model: timm/vit", "", ("timm", "vit", None)),
    ],
)
def test_the_command_lines_model_beats_the_experiments(text, typed, model, tmp_path):
    files = {"experiment/base.yaml": text, "experiment/e.yaml": "defaults: [base]\nseed: 1"}
    found = settings(tmp_path, files, "experiment=e", *typed.split()).model
    assert (found.source, found.arch, found.width) == model


def test_so_do_its_data_protocol_and_launcher(tmp_path):
    text = "dataset: {source: folder, root: /x}\nprotocol: {steps: 5}\nlauncher: {kind: local, max_jobs: 9}"
    typed = ["dataset=fashion-mnist", "protocol=thorough", "launcher=slurm"]
    found = settings(tmp_path, {"experiment/e.yaml": text}, "experiment=e", *typed)
    assert (found.dataset.source, found.dataset.root, found.protocol.steps) == ("shipped", None, None)
    assert (found.launcher.kind, found.launcher.max_jobs) == ("slurm", 9)


@pytest.mark.parametrize("typed", ["experiment=e", "dataset.source=folder", "experiment=cifar10 dataset.source=folder"])
def test_a_folder_has_neither_the_ladders_nor_the_sample_of_other_data(typed, tmp_path):
    found = settings(tmp_path, {"experiment/e.yaml": "dataset: {source: folder, root: /x}"}, *typed.split())
    assert (found.dataset.source, found.dataset.ladders, found.eval.images) == ("folder", None, None)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("experiment/e.yaml", "distortions: {fogg: {ladder: [1]}}", "'fogg'; did you mean 'fog'"),
        ("experiment/e.yaml", "distortions: {fog: {ladders: {cifar: [1]}}}", "did you mean 'cifar10'"),
        ("experiment/e.yaml", "methods: {trade: {beta: 1}}", "did you mean 'trades'"),
        ("experiment/e.yaml", "attacks: {serch: {steps: 1}}", "did you mean 'search'"),
        ("experiment/e.yaml", "recipes: {standart: {epochs: 1}}", "did you mean 'standard'"),
        ("experiment/e.yaml", "trian: {epochs: 1}", "'trian'; did you mean 'train'"),
        ("experiment/e.yaml", "defaults: [e]", "extends itself"),
        ("experiment/e.yaml", "defaults: [{override /modle: small}]", "chooses among"),
        ("recipe/standard.yaml", "epochs: 1", "reuses the name"),
        ("distortion/fog.yml", "ladder: [1]", "reuses the name"),
        ("distortions/fog.yaml", "ladder: [1]", "is not read"),
        ("fog.yaml", "ladder: [1]", "is not read; give it a new one, in distortion/"),
        ("config.yaml", "rows: [fog]", "is not read; move it"),
    ],
)
def test_what_would_change_nothing_is_refused(name, text, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        settings(tmp_path, {"experiment/e.yaml": "seed: 1", name: text}, "experiment=e")


def test_another_programs_config_is_left_alone(tmp_path):
    assert settings(tmp_path, {"config.yaml": "wandb: {project: x}\nseed: 3"}).seed == 0

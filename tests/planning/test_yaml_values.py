"""Values in YAML files and overrides are parsed as the user typed them."""

import sys
import unicodedata

import pytest
import yaml
from omegaconf import OmegaConf
from support import write

from bench.cli.config import Composer
from bench.cli.overrides import choices
from bench.errors import UsageError
from bench.planning.planner import Planner
from bench.shipped import CONF, read_yaml
from bench.store.identity import make_directory_name, slug
from bench.yaml_loader import parse_yaml


@pytest.fixture
def compose_settings(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])

    def compose(files, *arguments):
        return Composer([write(tmp_path, files)]).runs(list(arguments), multirun=False)[0].settings()

    return compose


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[004, 010, 016, 08, 09, -010, 00, !!int 010]", [4, 10, 16, 8, 9, -10, 0, 10]),
        ("[1e-3, 01.50, .5e1, -.5, 1_000, 0x1F, !!float 1]", [0.001, 1.5, 5.0, -0.5, 1000, 31, 1.0]),
        ("[1:30, 2:00:00, 1:30.5, 2024-01-02, =, '010']", ["1:30", "2:00:00", "1:30.5", "2024-01-02", "=", "010"]),
        ("{on: off, no: yes, 01: ~}", {"on": False, "no": True, 1: None}),
        ("|\n  time: 2:00:00", "time: 2:00:00"),
    ],
)
def test_scalars_have_the_typed_value(text, expected):
    assert repr(parse_yaml(text, "test.yaml")) == repr(expected)


def test_merge_keys_have_standard_precedence():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}"
    assert repr(parse_yaml(text, "test.yaml")) == repr(yaml.safe_load(text))


def test_shipped_files_parse_as_with_omegaconf():
    files = sorted(CONF.rglob("*.yaml"))
    assert files
    for file in files:
        assert repr(read_yaml(file)) == repr(OmegaConf.to_container(OmegaConf.load(file))), file


@pytest.mark.parametrize("text", ["seed: 1\nseed: 2", "a: {1: x, 01: y}", "a: 1\n'a': 2"])
def test_duplicate_keys_are_rejected(text):
    with pytest.raises(UsageError, match=r"test.yaml, line \d: .* duplicate key"):
        parse_yaml(text, "test.yaml")


def test_every_kind_of_file_keeps_numbers_and_names(compose_settings):
    files = {
        "experiment/010.yaml": "defaults: [{override /dataset: 007}]\nseed: &n 010\nname: *n\nrow: on",
        "experiment/e.yaml": "defaults: [010]\ntitle: 1.10\ndistortions: {linf: {ladder: [004, 010, 016]}}",
        "dataset/007.yaml": "source: folder\nname: no\nsize: 032\nladders: 2019",
        "distortion/mine.yaml": "_target_: a.B\nlabel: 1.10\nname: 010\nladders: {2019: [08, 010]}",
        "method/mine.yaml": "_target_: a.B\nbeta: 010\ntrain: {start_from: 007}",
        "recipe/mine.yaml": "epochs: 010",
        "launcher/base.yaml": "defaults: [slurm]\ntrain: {account: 0123, minutes: 0100, qos: off}",
        "launcher/sites/far.yaml": "# @package launcher.train\nsbatch: {time: 2:00:00, wckey: 1.10, hold: yes, N: 2}",
        "launcher/site.yaml": "defaults: [base, sites: far, _self_]\nmax_jobs: 010",
    }
    settings = compose_settings(files, "experiment=e", "launcher=site")
    assert (settings.seed, settings.name, settings.row, settings.title) == (10, "010", "on", "1.10")
    assert (settings.dataset.name, settings.dataset.size) == ("no", 32)
    assert settings.distortions["linf"]["ladder"] == [4, 10, 16]
    assert [settings.distortions["mine"][key] for key in ("label", "name", "ladders")] == [
        "1.10",
        10,
        {"2019": [8, 10]},
    ]
    assert (settings.methods["mine"]["beta"], settings.methods["mine"]["train"]) == (10, {"start_from": "007"})
    assert settings.recipes["mine"]["epochs"] == settings.launcher.max_jobs == 10
    site = settings.launcher.train
    assert (site.account, site.minutes, site.qos, settings.launcher.eval.account) == ("0123", 100, "off", "0123")
    assert site.sbatch == {"time": "2:00:00", "wckey": "1.10", "hold": True, "N": 2}


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("distortions.linf.ladder=[004, 010,08,00.5,008/255]", [[4, 10, 8, 0.5, "008/255"]]),
        ("seed=01,02", [1, 2]),
        ("seed=range(08,011)", [8, 9, 10]),
        ("eval.images=010", [10]),
        (
            "+model.args={a: 010, b: ['010', 010], c: {d: -01}, e: v010}",
            [{"a": 10, "b": ["010", 10], "c": {"d": -1}, "e": "v010"}],
        ),
        ("launcher.train.account=0123,1.10,1e3,1_0", ["0123", "1.10", "1e3", "1_0"]),
        (
            "+launcher.train.sbatch={A:0123,time:2:00:00,N:2,hold:true}",
            [{"A": "0123", "time": "2:00:00", "N": 2, "hold": True}],
        ),
        ("distortions.linf.label=1.10", ["1.10"]),
        ("title=007", ["007"]),
    ],
)
def test_overrides_have_the_typed_value(argument, expected):
    assert repr([override.parsed() for override in choices(argument, multirun=True)]) == repr(expected)


@pytest.mark.parametrize(
    "argument", ["seed=???", "table=???", "title='???'", "rows=[none,???]", "seed=1,???", "out=a,???"]
)
def test_missing_value_in_an_override_is_rejected(argument):
    with pytest.raises(UsageError, match=r"\?\?\? is a placeholder"):
        choices(argument, multirun=True)


@pytest.mark.parametrize(
    ("files", "key"),
    [
        ({"experiment/e.yaml": "seed: ???"}, "seed"),
        ({"experiment/e.yaml": "train:\n  drops: ???"}, "train.drops"),
        ({"experiment/e.yaml": "defaults: [lp]\ntitle: ???"}, "title"),
        ({"experiment/e.yaml": "dataset: d", "dataset/d.yaml": "source: folder\nroot: ???"}, "dataset.root"),
        ({"experiment/e.yaml": "seed: 1", "method/m.yaml": "_target_: a.B\nbeta: ???"}, "methods.m.beta"),
    ],
)
def test_missing_value_in_a_file_is_rejected(compose_settings, files, key):
    with pytest.raises(UsageError, match=rf"^{key} is \?\?\?"):
        compose_settings(files, "experiment=e")


def test_missing_value_in_a_file_can_be_overridden(compose_settings):
    files = {
        "experiment/base.yaml": "seed: ???\ntitle: ???\ntrain: {epochs: '???', drops: '???'}",
        "experiment/e.yaml": "defaults: [base]\ntitle: t",
    }
    settings = compose_settings(files, "experiment=e", "seed=3", "train.epochs=2", "train.drops=[0.5]")
    assert (settings.seed, settings.title, settings.train.epochs, settings.train.drops) == (3, "t", 2, [0.5])


def test_names_are_normalized_and_paths_are_not(compose_settings):
    decomposed = unicodedata.normalize("NFD", "café")
    keys = ("title", "name", "row", "dataset.name", "dataset.root", "out", "model.weights")
    settings = compose_settings({}, *(f"{key}={decomposed}" for key in keys))
    assert {settings.title, settings.name, settings.row, settings.dataset.name} == {"caf\u00e9"}
    assert all(path.endswith(decomposed) for path in (settings.dataset.root, settings.out, settings.model.weights))


@pytest.mark.parametrize("key", ["title", "dataset.name"])
def test_default_output_directory_keeps_the_script(compose_settings, key):
    assert Planner(compose_settings({}, f"{key}=鲁棒性 实验")).out.name == "鲁棒性-实验"


def test_ascii_title_keeps_its_directory():
    titles = ["lp", "My run/2", "..", "x" * 300]
    assert [*map(make_directory_name, titles)] == [*map(slug, titles)] == ["lp", "My-run-2", "table", "x" * 120]


def test_unicode_forms_share_a_directory():
    assert make_directory_name("cafe\u0301") == make_directory_name("caf\u00e9") == "caf\u00e9"


def test_distinct_titles_get_distinct_valid_directories(tmp_path):
    titles = [
        "table",
        "实验",
        "测试",
        "café",
        "cafè",
        "caf",
        "🙂",
        "🙃",
        "。",
        "！",
        "a—b",
        "a–b",
        "a-b",
        "../é",
        "\udcff",
    ]
    titles += ["हिन्दी", "हन्द", "a\u202eb", "长" * 300 + "一", "长" * 300 + "二", "x" * 300 + "é", "x" * 300 + "è"]
    for title in titles:
        (tmp_path / make_directory_name(title)).mkdir()
    assert len(list(tmp_path.iterdir())) == len(titles)

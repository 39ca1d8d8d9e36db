"""`bench evaluate`, and `bench gallery` on its rows."""

import shutil

import pytest
import torch
from support import TINY, command, finished, image_folder, write
from torchvision.models import resnet18

import bench
from bench.errors import UsageError

FACTORY = """
from torch import nn
from bench.models.networks import small

def build():
    return small([1, 32, 32], 10)

def brightness():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    model[2].weight.data = model[2].weight.new_tensor([[-1, -1, -1], [1, 1, 1]])
    model[2].bias.data = model[2].bias.new_tensor([1.5, -1.5])
    return model
"""
MINE = ["evaluate", "model=factory", "--config-dir", "code"]
COPY = [*MINE, "model.factory=my_nets.build", "model.weights=epoch=3-step=9.ckpt", "out=out"]
NORMALISED = ["model.mean=0.5", "model.std=0.25"]


@pytest.fixture
def out(tmp_path, trained_sweep, robust_model):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "my_nets.py").write_text(FACTORY)
    torch.save({"state_dict": robust_model.network.state_dict()}, tmp_path / "epoch=3-step=9.ckpt")
    return shutil.copytree(trained_sweep, tmp_path / "out")


def test_a_checkpoint_joins_the_folders_table_and_scores_as_the_row_it_came_from(out, cli):
    cli(*COPY, *NORMALISED, "name=mine", "train.steps=2")
    results, before = bench.load(out), finished(out)
    assert len(results.tables) == 1 and list(results.grid().index) == ["none", "linf", "mine"]
    assert results.outcomes("mine", "l2").equals(results.outcomes("linf", "l2"))
    assert set(results.ata()["model"]) == {results.catalogue.row("linf").name}

    cli(*COPY, *NORMALISED, "name=mine", "train.steps=2")
    assert finished(out) == before
    cli(*COPY, "model.mean=0.45", "model.std=0.25", "name=mine", "columns=l2", "train.steps=2")
    assert bench.load(out).grid().loc["mine"].isna().tolist() == [True, False]

    picture = cli("gallery", "out=out", "row=mine", "columns=l2", "gallery.images=1", "--config-dir", "code").strip()
    assert picture.startswith(str(out / "gallery" / "examples-outside"))


def test_a_second_checkpoint_of_the_same_name_replaces_nothing_unasked(out, cli):
    cli(*COPY, *NORMALISED, "columns=linf")
    with pytest.raises(UsageError, match="another model named 'epoch=3-step=9'"):
        cli(*COPY, "model.mean=0.45", "model.std=0.25")


def test_checkpoints_are_the_seeds_of_one_line(out, quick):
    quick(*COPY, *NORMALISED, "name=ours", "columns=linf")
    with pytest.raises(UsageError, match="are seed 0 of 'ours' already"):
        quick(*COPY, *NORMALISED, "name=ours", "seed=1")
    assert "over a row's 2 seeds" in quick(
        *COPY, "model.mean=0.4", "model.std=0.25", "name=ours", "seed=1", "columns=linf"
    )
    results = bench.load(out)
    assert list(results.grid().index) == ["none", "linf", "ours"] and set(results.cells["method"]) == {"pgd", "ours"}
    assert results.compare("ours", "pgd").loc["linf", ["first_seeds", "second_seeds"]].tolist() == [2, 1]


def test_a_stored_normalisation_is_never_dropped_in_silence(out, quick, robust_model):
    constants = {"normalizer.new_mean": torch.tensor([0.5]), "normalizer.new_std": torch.tensor([0.25])}
    torch.save(robust_model.state_dict() | constants, "epoch=3-step=9.ckpt")
    with pytest.raises(UsageError, match=r"add 'model.mean=\[0.5\]' 'model.std=\[0.25\]'"):
        quick(*COPY)
    assert "normalizer.new_mean, normalizer.new_std" in quick(*COPY, *NORMALISED, "dry_run=true")


def test_an_experiment_overrules_the_folder(out, quick, tmp_path):
    text = "defaults: [{override /protocol: random}]\ncolumns: [l2]\neval: {images: 10}\n"
    write(tmp_path, {"code/experiment/brief.yaml": text})
    quick(*COPY, *NORMALISED, "name=mine", "experiment=brief")
    cells = bench.load(out).cells.query("model == 'mine' and rung > 0")
    assert set(cells[["attack", "n", "protocol"]].itertuples(False, None)) == {("l2", 10, "random")}


def test_another_root_is_other_data_unless_it_has_the_same_images(out, quick, tmp_path):
    bright = [*MINE, "model.factory=my_nets.brightness", "out=new", "columns=linf", "protocol=random"]
    for name, count in (("first", 5), ("moved", 5), ("second", 3)):
        image_folder(tmp_path / name, counts=[("test", count)])
        quick(*bright, *["dataset=folder"] * (name == "first"), f"dataset.root={name}")
    cells = bench.load("new").cells
    assert cells.groupby("dataset")["n"].max().to_dict() == {"first": 10, "second": 6} and set(cells["outdated"]) == {
        ""
    }


def test_a_hugging_face_model_brings_its_normalisation_and_the_order_of_its_classes(quick, tmp_path):
    import transformers

    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "id2label": {0: "dog", 1: "cat"}}
    network = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes)).eval()
    network.save_pretrained("tiny")
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    transformers.ViTImageProcessor(image_mean=mean, image_std=std).save_pretrained("tiny")
    data = ["dataset=folder", f"dataset.root={image_folder(tmp_path / 'pets')}", "columns=linf", "protocol=random"]
    assert "put in the order" in quick(
        "evaluate", f"model=hf/{tmp_path}/tiny", *data, "model.allow_chance=true", "out=out"
    )
    shutil.rmtree("tiny")
    images = torch.rand(2, 3, 32, 32)
    expected = network((images - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)).logits
    torch.testing.assert_close(bench.load_model("out", "tiny")(images), expected.flip(1))
    assert not any(str(tmp_path) in file.read_text() for file in tmp_path.glob("out/[mp]*/**/*.json"))
    with pytest.raises(UsageError, match="cannot load"):
        quick("evaluate", f"model=hf/{tmp_path}/pets", *data)


def test_an_edit_to_the_network_behind_a_factory_is_noticed(out, tmp_path):
    (tmp_path / "code" / "layers.py").write_text("from torch import nn\n\nclass Net(nn.Sequential):\n    pass\n")
    (tmp_path / "code" / "split.py").write_text(
        "import layers, my_nets\n\ndef build():\n    return layers.Net(*my_nets.build())\n"
    )
    run = [*COPY, *NORMALISED, "model.factory=split.build", "name=mine", "columns=linf"]
    command(*run, cwd=tmp_path)
    (tmp_path / "code" / "layers.py").write_text(
        "from torch import nn\n\nclass Net(nn.Sequential):\n    edited = True\n"
    )
    assert "1 evaluation (0 done)" in command(*run, "dry_run=true", cwd=tmp_path)
    assert "has changed since" in command(
        "gallery", "out=out", "row=mine", "--config-dir", "code", cwd=tmp_path, status=2
    )


def test_the_command_line_overrules_the_folder(out, cli):
    cli(*COPY, *NORMALISED, "protocol=random", "eval.images=10")
    cells = bench.load(out).cells.query("protocol == 'random'")
    assert set(cells["model"]) == {"epoch=3-step=9"} and set(cells["n"]) == {10} and cells["eps"].max() == 1280


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.mean=5", "model.std=0.01"], "chance is 10%.*normalised"),
        (["model.weights=null"], "chance is 10%.*weights were not loaded"),
        (["model.mean=0.5"], "come together"),
        (["model.mean=[1,2]", "model.std=1"], "one number or 1"),
        (["model.mean=128", "model.std=64"], "divide by 255"),
        (["model.factory=my_nets.brightness", "model.weights=null"], "cannot take images of shape"),
        (["model.factory=my_net.build"], "cannot be imported"),
        (["model.factory=my_nets.small"], "called without arguments"),
        (["model.weights=nowhere.pt"], "is not a file"),
        (["model.classes=imagenet100", *NORMALISED], "1,000 outputs"),
        (["name=linf", *NORMALISED], "name of a trained row"),
        (["model=small", "model.factory=null"], "nothing says how.*model.mean"),
    ],
)
def test_a_model_that_would_give_a_wrong_row_is_refused(arguments, message, out, cli):
    before = sorted(out.rglob("*"))
    with pytest.raises(UsageError, match=message):
        cli(*COPY, *arguments)
    assert sorted(out.rglob("*")) == before


def test_evaluate_and_gallery_need_no_training_split_and_remember_the_data(out, cli, tmp_path):
    root = image_folder(tmp_path / "pictures", counts=[("test", 5)])
    bright = [*MINE, "model.factory=my_nets.brightness", "out=new"]
    cli(*bright, "dataset=folder", f"dataset.root={root}", "columns=linf", "distortions.linf.ladder=[8,128]")
    cli(*bright, "name=again")
    assert bench.load(tmp_path / "new").grid()["linf"].to_dict() == {"my_nets.brightness": 50, "again": 50}
    assert cli("gallery", "out=new").strip().endswith("distortions-pictures.png")
    shutil.rmtree(tmp_path / "new" / "scratch")
    with pytest.raises(UsageError, match=r"add dataset\.root"):
        cli(*bright)
    with pytest.raises(UsageError, match="no train/ folder"):
        cli("run", "dataset=folder", f"dataset.root={root}")


def test_a_thousand_classes_are_restricted_to_every_tenth(cli, tmp_path):
    root = image_folder(tmp_path / "mini", [f"class {number:03d}" for number in range(100)], counts=[("val", 1)])
    network = resnet18().eval()
    torch.save(network.state_dict(), tmp_path / "w.pt")
    run = [
        "evaluate",
        "model=torchvision/resnet18",
        "model.weights=w.pt",
        "model.mean=0",
        "model.std=1",
        "model.allow_chance=true",
    ]
    run += [
        "dataset=folder",
        f"dataset.root={root}",
        "columns=linf",
        "protocol=random",
        "protocol.steps=1",
        "eval.images=2",
        "out=out",
    ]
    with pytest.raises(UsageError, match=r"add model\.classes=imagenet100"):
        cli(*run)
    cli(*run, "model.classes=imagenet100")
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(bench.load_model(tmp_path / "out", "w")(images), network(images)[:, ::10])


def test_a_pretrained_timm_model_brings_its_own_normalisation(imagenet_sample, cli, tmp_path):
    data = ["dataset=imagenet100", f"dataset.root={imagenet_sample}", "out=out"]
    cli("evaluate", "model=timm/resnet18.a1_in1k", *data, "columns=linf", "distortions.linf.ladder=8", "eval.images=20")
    results = bench.load(tmp_path / "out")
    assert results.clean()["accuracy"].item() >= 75 and results.grid().iloc[0, 0] == 0


@pytest.mark.parametrize(
    "model",
    [["model=timm/vit_tiny_patch16_224"], ["model=wideresnet", "model.width=16"], ["model=resnet56", "model.width=2"]],
    ids=lambda each: each[0],
)
def test_other_architectures_train_as_rows(model, cli, tmp_path):
    cli(
        "run",
        *TINY,
        *model,
        "rows=linf",
        "columns=linf",
        "train.images=8",
        "train.monitor_images=2",
        "eval.images=2",
        "protocol=random",
        "out=out",
    )
    assert bench.load_model(tmp_path / "out", "linf")(torch.rand(3, 1, 32, 32)).shape == (3, 10)


AS_GIVEN = """
import torch
from torch import nn
from torch.jit._freeze import freeze  # PyTorch 2.16 has these only here. Older ones export them from torch.jit.
from torch.jit._trace import trace

import bench

class Wrapped(nn.Module):
    def __init__(self, function, dtype=torch.float32):
        super().__init__()
        self.function, self.network = function, bench.load_model(SWEEP, "linf").to(dtype)

    def forward(self, images):
        return self.function(self.network, images)

def example():
    return torch.rand(4, 1, 32, 32)

def plain():
    return Wrapped(lambda net, x: net(x))

def in_a_dict():
    return Wrapped(lambda net, x: {"logits": net(torch.from_numpy(x.numpy()))})

def in_half():
    return Wrapped(lambda net, x: net(x.bfloat16()), torch.bfloat16)

def noisy():
    return Wrapped(lambda net, x: net(x + 0.001 * torch.randn_like(x)))

def frozen():
    return freeze(trace(plain().eval(), example()))

def exported():
    return torch.export.export(plain().eval(), (example(),))
"""


def test_a_factory_may_return_a_model_in_any_form(trained_sweep, cli, tmp_path):
    (tmp_path / "as_given.py").write_text(f"SWEEP = {str(trained_sweep)!r}\n{AS_GIVEN}")
    forms = "plain", "in_a_dict", "in_half", "noisy", "frozen", "exported"
    cli(
        *("evaluate", "-m", "model=factory", f"model.factory={','.join(f'as_given.{each}' for each in forms)}"),
        *("columns=linf", "distortions.linf.ladder=[16]", "eval.images=20", "train.steps=1", "out=out"),
        *("--config-dir", tmp_path),
    )
    cells = bench.load("out").cells.query("rung == 1")
    assert len(cells) == len(forms) and set(cells["flags"]) == {""}
    assert cells["accuracy"].min() > 0 and cells["accuracy"].max() - cells["accuracy"].min() <= 5

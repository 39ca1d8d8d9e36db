"""User code that depends on more than its state dict and its import statements.

`store/format_2/` holds digests of these exact sources. Add new entries, but do not edit existing ones.
"""

import numpy as np
import torch
from safetensors.torch import save_file
from support import write

SOURCES = {
    "mine/nets.py": """
import torch
from torch import nn


def linear():
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(64, 10))


def pretrained(path):
    model = linear()
    model.load_state_dict(torch.load(path))
    return model


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask, self.body = (torch.rand(32, 32) < 0.3).float(), linear()

    def forward(self, images):
        return self.body(images * self.mask)


class ZeroShot(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.embeddings = nn.Parameter(torch.ones(())), torch.load("embeddings.pt")

    def forward(self, images):
        features = nn.functional.normalize(nn.functional.avg_pool2d(images, 4).flatten(1))
        return self.scale * features @ self.embeddings.T
""",
    "mine/mixing.py": """
import numpy as np
import torch
import torch.nn.functional as F
from hydra.utils import get_method

import bench


class Mixing(bench.Method):
    def __init__(self, path, loss, weight):
        self.path, self.loss_name, self.weight = path, loss, weight

    def start(self, model, trainer):
        self.extra = torch.from_numpy(np.load(self.path)["images"])

    def loss(self, model, views, labels):
        penalty = get_method(self.loss_name)(model(self.extra))
        return F.cross_entropy(model(views["attacked"]), labels) + self.weight * penalty
""",
    "mine/losses.py": "def square(logits):\n    return logits.square().mean()\n",
    "mine/method/mixing.yaml": "_target_: mixing.Mixing\npath: extra.npz\nloss: losses.square\nweight: 1.0\n",
}
COMMON = [
    *("columns=linf", "distortions.linf.ladder=[4]", "protocol.steps=3", "protocol.min_steps=0", "eval.images=40"),
    *("protocol.checks=false", "out=out", "--config-dir", "mine"),
]
TRAIN = [
    *("run", *COMMON, "rows=linf", "train_rungs=1", "train.epochs=1", "train.images=512", "train.batch_size=16"),
    *("train.steps=1", "train.monitor_images=0", "train.random_eps=false", "model=factory"),
]
EVALUATE = ["evaluate", *COMMON, "model=factory", "model.allow_chance=true", "train.steps=1"]
FORMAT_2_COMMANDS = {
    "plain": [*TRAIN, "model.factory=nets.linear"],
    "trades": [*TRAIN, "model.factory=nets.linear", "method=trades", "method.beta=3.0"],
    "mixing": [*TRAIN, "model.factory=nets.linear", "method=mixing"],
    "pretrained": [*TRAIN, "model.factory=nets.pretrained", "+model.args.path=first.pt"],
    "masked": [*TRAIN, "model.factory=nets.Masked"],
    "zero_shot": [*EVALUATE, "model.factory=nets.ZeroShot", "name=first"],
    "zero_shot_twin": [*EVALUATE, "model.factory=nets.ZeroShot", "name=second"],
}


def draw_tensor(seed, *shape):
    return torch.from_numpy(np.random.RandomState(seed).rand(*shape).astype(np.float32))


def write_weights(file, seed):
    state = {"2.weight": draw_tensor(seed, 10, 64) - 0.5, "2.bias": torch.zeros(10)}
    (save_file if str(file).endswith(".safetensors") else torch.save)(state, str(file))


def write_extra_images(file, seed):
    np.savez(file, images=draw_tensor(seed, 4, 1, 32, 32).numpy())


def write_user_code(directory):
    write(directory, SOURCES)
    write_weights(directory / "first.pt", 0)
    write_extra_images(directory / "extra.npz", 0)
    torch.save(draw_tensor(0, 10, 64), directory / "embeddings.pt")

"""Draws the pictures of docs/distortions.md: what the standard search finds under fog, Gabor and snow.

    python -m analysis.worst_cases CIFAR_FOLDER PHOTOGRAPH

At 32 px it attacks the L∞-trained network of the comparisons, and at 224 px a pretrained ResNet-18, which needs timm.
"""

import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

import bench
from analysis.subjects import Subjects
from bench.cli.gallery import EXAMPLES_NOTE, attacked_strips
from bench.models.blueprint import Classifier
from bench.planning.threats import Laddered
from bench.report.plots.pictures import gallery
from bench.shipped import option_files, read_yaml

DOCS = Path(__file__).parents[1] / "docs"
PRETRAINED = "resnet18.a1_in1k"


def draw(model: nn.Module, images: Tensor, classes: list[str], ladders: str, about: str, file: str) -> None:
    strips, labels = [], model(images).argmax(1)
    for name in ("fog", "gabor", "snow"):
        entry = read_yaml(option_files("distortion")[name])
        threat = Laddered(name, entry["label"], bench.distortion(name), {}, entry["ladders"][ladders])
        strips.append(attacked_strips(bench.evaluate, model, threat, images, labels, classes))
    figure = gallery(list(zip(*strips, strict=True)), "What the standard search finds", about, [EXAMPLES_NOTE])
    figure.savefig(DOCS / file, dpi=130)


def main(cifar: Path, photograph: Path) -> None:
    subjects = Subjects(cifar, torch.device("cpu"))
    model, (images, labels) = subjects.model("linf", "accurate"), subjects.images(20)
    classes = sorted(folder.name for folder in (cifar / "test").iterdir())
    correct = images[model(images).argmax(1) == labels][:2]
    draw(model, correct, classes, "cifar10", "cifar10-jpeg, a small L∞-trained network", "worst_cases_32.png")

    network = timm.create_model(PRETRAINED, pretrained=True)
    model = Classifier(network, list(network.pretrained_cfg["mean"]), list(network.pretrained_cfg["std"]), 1).eval()
    crop = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()])
    names = timm.data.ImageNetInfo()
    classes = [names.index_to_description(index).partition(",")[0] for index in range(network.num_classes)]
    image = crop(Image.open(photograph).convert("RGB"))[None]
    draw(model, image, classes, "imagenet100", f"timm's {PRETRAINED}, 224 px", "worst_cases_224.jpg")


if __name__ == "__main__":
    main(*(Path(each).absolute() for each in sys.argv[1:]))

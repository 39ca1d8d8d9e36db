"""Pictures of each column's ladder. They are rendered when a sweep is planned, because the report has no PyTorch."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bench.data.batches import read_tensors
from bench.data.loading import load_data
from bench.data.sampling import evaluation_sample
from bench.distortions.base import Distortion
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.planning.jobs import as_planned
from bench.planning.plan import Plan
from bench.store.files import write_whole


def as_pictures(images: Tensor) -> np.ndarray:
    return (images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1) * 255).round().byte().cpu().numpy()


def random_extremes(distortion: Distortion, image: Tensor, ladder: list[float], seed: int = 0) -> Tensor:
    """The image, and then at each size a random point on the set's edge, where an attack's would be too."""
    draws = Draws.seeded(seed, torch.zeros(len(ladder)))
    threat = Threat.draw(distortion, image.repeat(len(ladder), 1, 1, 1), torch.tensor(ladder), draws).redrawn(draws, 0)
    extreme = threat.feasible.vertex(draws.normal(*threat.feasible.shape))
    return torch.cat([image[None], threat.defined().render(extreme)])


def save_previews(plan: Plan) -> None:
    for job in {id(job.column): job for job in plan.evaluations.values()}.values():
        column = job.column
        if not (file := plan.folder.path / column.preview).exists():
            test = load_data(job.dataset).test
            images, _ = read_tensors(test, evaluation_sample(test.labels, 1, seed=0), torch.device("cpu"))
            pictures = as_pictures(
                random_extremes(as_planned(column.attack, column.distortion, plan.folder), images[0], column.ladder)
            )
            stream = io.BytesIO()
            Image.fromarray(np.concatenate(list(pictures))).save(stream, "png")
            write_whole(file, stream.getvalue())

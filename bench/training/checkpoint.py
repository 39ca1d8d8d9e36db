"""The state of an unfinished training. No generator is saved, since every draw follows from the seed and the step."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.optim import Optimizer

from bench.models.stored import serialised
from bench.models.unregistered import PREFIXES, collect_unregistered
from bench.store.files import DamagedFile, write_whole
from bench.training.methods.base import Method
from bench.training.state import lay_out_like_the_weights, packed, restored


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float | None]] = field(default_factory=list)
    resumed_at: list[int] = field(default_factory=list)


def save_checkpoint(
    file: Path, model: nn.Module, optimiser: Optimizer, method: Method, progress: Progress, scalars: dict[str, Tensor]
) -> None:
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    tensors |= collect_unregistered(model) | scalars
    metadata = {
        "progress": asdict(progress),
        "optimiser": packed(optimiser, tensors),
        "method": packed(method, tensors),
    }
    write_whole(file, serialised(tensors, {key: json.dumps(value) for key, value in metadata.items()}))


def read_unregistered(file: Path) -> dict[str, Tensor]:
    """Return the model's unregistered tensors, if `file` is an intact checkpoint."""
    with suppress(FileNotFoundError, SafetensorError), safe_open(file, "pt") as stored:
        return {name: stored.get_tensor(name) for name in stored.keys() if name.startswith(PREFIXES)}  # noqa: SIM118
    return {}


def resume(file: Path, model: nn.Module, optimiser: Optimizer, method: Method) -> Progress:
    if not file.exists():
        return Progress()
    try:
        with safe_open(file, "pt") as stored:
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
            metadata = {key: json.loads(value) for key, value in stored.metadata().items()}
    except SafetensorError:
        print(f"{DamagedFile(file)}; this training starts again", file=sys.stderr)
        return Progress()
    model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
    if "optimiser" in metadata:
        for key, own in (("optimiser", optimiser), ("method", method)):
            restored(own, metadata[key], tensors, next(model.parameters()).device)
    else:  # Version 0.1.0 saved SGD's momentum alone.
        for name, weight in model.named_parameters():
            if f"momentum/{name}" in tensors:
                optimiser.state[weight]["momentum_buffer"] = tensors[f"momentum/{name}"]
        lay_out_like_the_weights(optimiser)
    progress = Progress(**metadata["progress"])
    progress.resumed_at.append(progress.step)
    return progress

"""A row's network in the sweep folder."""

from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from bench.errors import UsageError, require
from bench.extensions.manifests import Manifests
from bench.extensions.observation import report_read
from bench.models.as_given import in_float32, to_evaluation_mode
from bench.models.blueprint import Blueprint
from bench.models.model_state import (
    OTHER_DEVICE_TOLERANCE,
    capture_state,
    load_state,
    make_probe_images,
    matches_probe,
    record_probe,
)
from bench.models.randomness import generators_restored, seed_generators
from bench.models.unregistered import move_model
from bench.store.catalogue import Catalogue
from bench.store.extension_history import get_factory_identity
from bench.store.files import DamagedFile, write_whole
from bench.store.folder import SweepFolder
from bench.store.records import Record, content_digest

CPU = torch.device("cpu")


def serialised(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # safetensors refuses channels-last and tied tensors, so each gets a plain copy.
    plain = {
        name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in tensors.items()
    }
    return save(plain, metadata)


def store_model(folder: SweepFolder, model_id: str, content: bytes, record: Record) -> None:
    """`content` is the result of `serialised`."""
    write_whole(folder.weights(model_id), content)
    folder.finish(
        folder.model(model_id), record | {"weights_digest": content_digest(content), "weights_bytes": len(content)}
    )


def capture_model(blueprint: Blueprint, model: nn.Module, device: torch.device) -> tuple[dict[str, Tensor], Record]:
    """Return the tensors to store for `model`, and the entries of its record that check a rebuilt one."""
    if blueprint.source == "builtin":
        return dict(model.state_dict()), {}
    images = make_probe_images(blueprint.shape, device)
    state = capture_state(model, images) if blueprint.source == "factory" else dict(model.state_dict())
    return state, {"probe": record_probe(model, images)}


def capture_trained_model(
    blueprint: Blueprint, model: nn.Module, build_seed: int, scalars: dict[str, Tensor], device: torch.device
) -> tuple[dict[str, Tensor], Record]:
    """As `capture_model`, with the probe of a rebuilt model, since training may have changed the memory layout."""
    state, record = capture_model(blueprint, model, device)
    if record.get("probe"):
        rebuilt = rebuild_model(blueprint, state | scalars, build_seed, device)
        images = make_probe_images(blueprint.shape, device)
        if matches_probe(rebuilt, images, record["probe"], OTHER_DEVICE_TOLERANCE):
            record["probe"] = record_probe(rebuilt, images)
    return state | scalars, record


def weights_are_intact(folder: SweepFolder, model_id: str, record: Record) -> bool:
    file = folder.weights(model_id)
    if file.exists() and content_digest(file.read_bytes()) != record["weights_digest"]:
        folder.report_damage(file)
        return False
    return file.exists()


def check_source(folder: SweepFolder, blueprint: Blueprint, model: nn.Module, stored_digests: list[str]) -> None:
    require(
        Manifests(folder).is_same_source(stored_digests, blueprint.find_source(model)),
        f"the code behind {blueprint.arch} has changed since its row was planned; run the row's command again",
    )


def read_blueprint(folder: SweepFolder, definition: Record) -> Blueprint:
    """Return the blueprint of a stored model's `definition`, with the arguments that its factory was given."""
    blueprint = Blueprint(**definition["model"])
    if identity := get_factory_identity(definition):
        return replace(blueprint, args=Manifests(folder).read_settings(identity), stored_args=blueprint.args)
    return blueprint


def get_build_seed(record: Record) -> int:
    """Return the seed under which the stored model was constructed, and drew any values outside its tensors."""
    return record.get("build_seed", record["definition"].get("training", {}).get("seed", 0))


def rebuild_model(blueprint: Blueprint, state: dict[str, Tensor], seed: int, device: torch.device) -> nn.Module:
    with generators_restored():
        seed_generators(seed)
        model = blueprint.build()
    images = make_probe_images(blueprint.shape, device)
    model = in_float32(move_model(model, device), images[:2])
    load_state(model, state, images)
    to_evaluation_mode(model)
    return move_model(model, device)


def read_state(folder: SweepFolder, model_id: str) -> tuple[dict[str, Tensor], Record]:
    """Return a stored model's tensors and its record."""
    record, file = folder.model_record(model_id), folder.weights(model_id)
    if record is None:
        raise UsageError(f"the row's training has not finished; see `bench status {folder.path}`")
    require(file.exists(), f"the weights {file} are gone; `bench run` with retrain=true trains the row again")
    content = file.read_bytes()
    if content_digest(content) != record["weights_digest"]:
        raise UsageError(f"{DamagedFile(file)}; `bench run` with retrain=true trains the row again")
    return load(content), record


def stored_model(folder: SweepFolder, model_id: str, device: torch.device = CPU) -> nn.Module:
    """Rebuild a stored model on `device`. Raises `UsageError` unless it has the same code and gives the same logits."""
    state, record = read_state(folder, model_id)
    blueprint, stored_digests = read_blueprint(folder, record["definition"]), record["definition"].get("source", [])
    try:
        model = rebuild_model(blueprint, state, get_build_seed(record), device)
    except RuntimeError:
        check_source(folder, blueprint, blueprint.build(), stored_digests)  # An edit is the likely cause.
        raise
    check_source(folder, blueprint, model, stored_digests)
    require(
        matches_probe(model, make_probe_images(blueprint.shape, device), record.get("probe")),
        f"the rebuilt {blueprint.arch} does not give the logits that were stored with its weights, so a file, an "
        "environment variable or a library that it depends on has changed, or training changed a value that is neither "
        "a tensor nor a module's numeric attribute; restore it, or rerun the row's command",
    )
    return model


def load_model(path: Path | str, name: str) -> nn.Module:
    """A row of a sweep folder, on the CPU and in evaluation mode. It maps images in [0, 1] to logits."""
    folder = SweepFolder.existing(path)
    model_id = Catalogue(folder).row(name).id
    model = stored_model(folder, model_id)
    # The caller may be a factory, or a method that loads its teacher.
    report_read(folder.weights(model_id), alias=f"{folder.path.resolve()}:{name}")
    return model

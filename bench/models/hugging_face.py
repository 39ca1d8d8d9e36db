"""Image classifiers of the `transformers` library, from its hub or from a folder. No code of theirs is ever fetched."""

import json
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from bench.errors import UsageError, first_line, require
from bench.models.lora import list_adapter_names

NOT_ARCHITECTURE = ("_name_or_path", "transformers_version", "id2label", "label2id", "dtype", "torch_dtype")
COLOURS = ((0, 0, 0), (255, 255, 255), (51, 102, 204))


def _library() -> ModuleType:
    try:
        import transformers
    except ImportError as error:
        raise UsageError("model=hf needs the transformers package: pip install transformers") from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def network(config: dict[str, Any]) -> nn.Module:
    """Without weights, and offline."""
    library = _library()
    return library.AutoModelForImageClassification.from_config(library.AutoConfig.for_model(**config)).eval()


def pretrained(name: str, classes: list[str], tell: Callable[[str], None]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The config and the weights. A model that names the data's classes gets its outputs in their order."""
    loader = _library().AutoModelForImageClassification
    try:
        model, report = loader.from_pretrained(name, output_loading_info=True, trust_remote_code=False)
    except Exception as error:
        cause = first_line(error)
        raise UsageError(f"cannot load {name} as a Hugging Face image classifier: {cause}") from error
    missing = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    require(not missing, f"{name} is no trained classifier: it has no weights for {', '.join(missing[:3])}")
    adapters = list_adapter_names(sorted(report["unexpected_keys"]))
    require(
        not adapters, f"{name} has unmerged adapter weights ({', '.join(adapters[:3])}); merge them and save it again"
    )
    labels = [model.config.id2label[number] for number in range(model.config.num_labels)]
    state = model.float().state_dict()
    if labels != classes and sorted(labels) == sorted(classes):
        heads = [key for key, value in state.items() if "classifier" in key and value.shape[:1] == (len(labels),)]
        require(heads, f"{name} has its classes in another order than the data, and no `classifier` to reorder")
        state |= {key: state[key][[labels.index(each) for each in classes]] for key in heads}
        tell(f"The outputs of {name} were put in the order of the data's classes, by their names.")
    config = json.loads(model.config.to_json_string(use_diff=False))
    return {key: config[key] for key in config if key not in NOT_ARCHITECTURE} | {"num_labels": len(labels)}, state


def normalisation(name: str) -> tuple[list[float], list[float]]:
    """Measured on plain colours, since preprocessors have many keys that scale, shift or swap the channels."""
    library = _library()
    try:
        prepare = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        pixels = prepare([Image.new("RGB", (256, 256), colour) for colour in COLOURS], return_tensors="pt")
    except Exception as error:
        raise UsageError(f"{name} has no usable preprocessor_config.json; give model.mean and model.std") from error
    black, white, mixed = pixels["pixel_values"].double().flatten(2).median(2).values
    require(
        len(mixed) == 3
        and torch.allclose((mixed - black) / (white - black), mixed.new_tensor(COLOURS[2]) / 255, atol=1e-3),
        f"the preprocessor of {name} does more than scale each channel; put that in a model=factory",
    )
    std = 1 / (white - black)
    return _rounded(-black * std), _rounded(std)


def _rounded(values: Tensor) -> list[float]:
    """So that the last bits of a machine's arithmetic change no id."""
    return [float(f"{each:z.5g}") for each in values.tolist()]

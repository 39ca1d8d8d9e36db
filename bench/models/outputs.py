"""From whatever a model returns to its logits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.errors import UsageError

MASKED = -1e8
"""A logit below this is that of a class which has been ruled out, as by −∞ or the lowest float."""


def select_output(output: Any, key: int | str | None) -> Any:
    """Return the element of a model's `output` that `key` names, or all of it if `key` is None."""
    if key is None:
        return output
    try:
        if not isinstance(output, Mapping | tuple | list):
            return getattr(output, str(key))
        return getattr(output, key) if isinstance(key, str) and not isinstance(output, Mapping) else output[key]  # type: ignore[index]
    except (LookupError, AttributeError, TypeError) as error:
        indices = range(len(output)) if isinstance(output, tuple | list) else []
        choices = list(output if isinstance(output, Mapping) else indices)
        advice = f"choose among {', '.join(map(str, choices))}" if choices else "omit it"
        raise UsageError(
            f"output={key} is not in the {type(output).__name__} that the model returns; {advice}"
        ) from error


def _get_first_output(outputs: tuple | list, is_training: bool) -> Any:
    shapes = [tuple(getattr(item, "shape", ())) for item in outputs]
    candidates = [index for index, shape in enumerate(shapes) if len(shape) == 2 and shape == shapes[0]]
    if len(candidates) > 1 and not is_training:
        raise UsageError(
            f"the model returns {len(candidates)} tensors that could be its logits, at the indices "
            f"{', '.join(map(str, candidates))}; select one with model.output={candidates[-1]}, or "
            f"output={candidates[-1]} in bench.evaluate"
        )
    return outputs[0]


def logits_of(output: Any, is_training: bool = False) -> Tensor:
    """Probabilities and votes pass for logits: the largest names the class. Auxiliary heads are allowed in training."""
    is_sequence = isinstance(output, tuple | list) and output and not hasattr(output, "logits")
    found = _get_first_output(output, is_training) if is_sequence else output
    found = found.get("logits") if isinstance(found, Mapping) else found
    found = torch.from_numpy(found) if isinstance(found, np.ndarray) else getattr(found, "logits", found)
    if not isinstance(found, Tensor):
        keys = f" with the keys {', '.join(map(str, output))}" if isinstance(output, Mapping) else ""
        raise UsageError(
            f"the model returned a {type(output).__name__}{keys}; return the logits, a tuple that starts with them, "
            "or a dict with `logits`, or name them with model.output=KEY"
        )
    return found if found.dtype == torch.float64 else found.float()


def without_masks(logits: Tensor) -> Tensor:
    """A class that is ruled out comes last by a finite distance, so that losses and their gradients stay finite."""
    values = logits.detach()
    masked = values < MASKED
    lowest = values.masked_fill(masked, torch.inf).amin(1, keepdim=True)
    return torch.where(masked, 2 * lowest - values.amax(1, keepdim=True) - 1, logits)

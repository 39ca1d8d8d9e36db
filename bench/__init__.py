"""crossthreat: train against one distortion, measure robustness to all the others."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.attacks.base import Attack, Batch, Budget, Trial
    from bench.distortions.base import Distortion, ScaledDistortion
    from bench.distortions.registry import distortion
    from bench.distortions.sets import Box, FeasibleSet, L1Ball, L2Ball, LinfBall, per_image
    from bench.draws import Draws
    from bench.evaluation.api import Evaluation, evaluate
    from bench.evaluation.protocols import Protocol
    from bench.models.stored import load_model
    from bench.report import plots, published
    from bench.report.results import Results, load
    from bench.training.methods.base import Method, Wrapper

# Imported on first use, so that reading results never loads PyTorch and `bench --help` answers at once.
_HOMES = {
    "bench.attacks.base": ["Attack", "Batch", "Budget", "Trial"],
    "bench.distortions.base": ["Distortion", "ScaledDistortion"],
    "bench.distortions.registry": ["distortion"],
    "bench.distortions.sets": ["Box", "FeasibleSet", "L1Ball", "L2Ball", "LinfBall", "per_image"],
    "bench.draws": ["Draws"],
    "bench.evaluation.api": ["Evaluation", "evaluate"],
    "bench.evaluation.protocols": ["Protocol"],
    "bench.models.stored": ["load_model"],
    "bench.report.results": ["Results", "load"],
    "bench.training.methods.base": ["Method", "Wrapper"],
}

__all__ = [
    "Attack",
    "Batch",
    "Box",
    "Budget",
    "Distortion",
    "Draws",
    "Evaluation",
    "FeasibleSet",
    "L1Ball",
    "L2Ball",
    "LinfBall",
    "Method",
    "Protocol",
    "Results",
    "ScaledDistortion",
    "Trial",
    "Wrapper",
    "distortion",
    "evaluate",
    "load",
    "load_model",
    "per_image",
    "plots",
    "published",
]


def __getattr__(name: str) -> Any:
    if name in ("plots", "published"):
        return import_module(f"bench.report.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'bench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__

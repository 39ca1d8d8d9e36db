"""Stored results that a released version is known to have computed wrongly."""

from bench.store.records import Record


def find_model_fault(record: Record) -> str:
    """Return why the model with this `record` is outdated, or an empty string."""
    run = record.get("run", {})
    is_version_0_1 = "dropped" not in run
    is_timm = record["definition"].get("model", {}).get("source") == "timm"
    if is_version_0_1 and is_timm and run.get("processes", 1) > 1:
        return "version 0.1.0 trained timm networks on several GPUs without some of their activations"
    return ""


def find_evaluation_fault(record: Record) -> str:
    """Return why the evaluation with this `record` is outdated, or an empty string."""
    if "format" in record or "mean-over-draws" not in record["run"].get("search", []):
        return ""
    attacks = record["definition"]["protocol"].get("attacks", [])
    if any(attack["target"] == "bench.attacks.autoattack.AutoAttack" for attack in attacks):
        return "an earlier version judged AutoAttack's examples for a random model on another draw"
    return ""

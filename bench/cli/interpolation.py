"""Bounds the evaluation of `${...}`.

OmegaConf has no limit and no hook for one. It also evaluates interpolations while it merges, before Hydra returns a
config that could be inspected. The limits are therefore applied by wrapping its evaluation methods temporarily.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

from omegaconf import Container, Node, OmegaConf

from bench.config_limits import (
    MAX_DEPTH,
    MAX_INTERPOLATED_CHARACTERS,
    MAX_INTERPOLATION_COUNT,
    MAX_VALUE_COUNT,
    find_nesting_violation,
    find_string_violation,
    iterate_values,
)
from bench.errors import UsageError
from bench.yaml_loader import parse_yaml


class _InterpolationCounter:
    """Accumulates the cost of all evaluations, and records the first limit that is exceeded."""

    def __init__(self) -> None:
        self.node_stack: list[Node] = []
        self.evaluation_count = 0
        self.value_count = 0
        self.character_count = 0
        self.error_message: str | None = None

    def raise_error(self, problem: str) -> NoReturn:
        if self.error_message is None:
            node = self.node_stack[0]
            self.error_message = f"{node._get_full_key(None)[:120]}={str(node._value())[:60]} {problem}"
        raise UsageError(self.error_message)

    @contextmanager
    def count_evaluation(self, node: Node, parse_tree: Any) -> Iterator[None]:
        self.node_stack.append(node)
        self.evaluation_count += parse_tree.getText().count("${")
        try:
            if len(self.node_stack) > MAX_DEPTH:
                self.raise_error(f"is recursive, or exceeds the limit of {MAX_DEPTH} chained interpolations")
            if self.error_message or self.evaluation_count > MAX_INTERPOLATION_COUNT:
                self.raise_error(f"exceeds the limit of {MAX_INTERPOLATION_COUNT:,} evaluated interpolations")
            self.count_value(node)
            yield
        finally:
            self.node_stack.pop()

    def count_value(self, result: Any) -> None:
        for value in iterate_values(OmegaConf.to_container(result) if OmegaConf.is_config(result) else result):
            text = "" if isinstance(value, dict | list) else str(value)
            self.value_count += 1
            self.character_count += len(text)
            if violation := find_string_violation(text):
                self.raise_error(f"expands to a string that {violation}")
            if self.value_count > MAX_VALUE_COUNT:
                self.raise_error(f"exceeds the limit of {MAX_VALUE_COUNT:,} interpolated values")
            if self.character_count > MAX_INTERPOLATED_CHARACTERS:
                self.raise_error(f"exceeds the limit of {MAX_INTERPOLATED_CHARACTERS:,} interpolated characters")


@contextmanager
def limit_interpolation() -> Iterator[None]:
    """Raises UsageError if the interpolations that are evaluated in this context exceed a limit."""
    counter = _InterpolationCounter()
    resolve_parse_tree, evaluate_resolver = Container.resolve_parse_tree, Container._evaluate_custom_resolver

    def resolve_with_limits(container: Container, parse_tree: Any, node: Node, **options: Any) -> Any:
        with counter.count_evaluation(node, parse_tree):
            result = resolve_parse_tree(container, parse_tree, node, **options)
            counter.count_value(result)
        return result

    def evaluate_with_limits(container: Container, inter_type: str, inter_args: tuple, **options: Any) -> Any:
        if inter_type == "oc.create":  # It would parse a string argument with an unbounded YAML loader.
            inter_args = tuple(parse_yaml(arg, inter_type) if isinstance(arg, str) else arg for arg in inter_args)
        counter.count_value(list(inter_args))
        if inter_type == "oc.decode" and (violation := find_nesting_violation(str(inter_args))):
            counter.raise_error(violation)
        return evaluate_resolver(container, inter_type=inter_type, inter_args=inter_args, **options)

    try:
        with patch.multiple(
            Container, resolve_parse_tree=resolve_with_limits, _evaluate_custom_resolver=evaluate_with_limits
        ):
            yield
    finally:
        if counter.error_message:  # OmegaConf wraps or suppresses an exception that is raised during evaluation.
            raise UsageError(counter.error_message)

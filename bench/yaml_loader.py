"""Parses YAML within the configuration limits. Unlike YAML 1.1, it has no octal, base-60 or timestamp scalars."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import yaml

from bench.config_limits import (
    MAX_DEPTH,
    MAX_FILE_BYTES,
    MAX_INTERPOLATION_COUNT,
    MAX_VALUE_COUNT,
    find_integer_violation,
    find_string_violation,
)
from bench.errors import UsageError

TAG_PREFIX = "tag:yaml.org,2002:"
PLAIN_TAG = "?"
"""YAML's non-specific tag: an unquoted scalar whose type is still to be resolved."""
PATH_TAG = re.compile(r"python/object/apply:pathlib\.(Posix|Windows)?Path")
DECIMAL_INTEGER = re.compile(r"[-+]?[0-9][0-9_]*")
PREFIXED_INTEGER = re.compile(r"[-+]?0(b_*[01][01_]*|x_*[0-9a-fA-F][0-9a-fA-F_]*)")
FLOAT = re.compile(r"[-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?")
NON_FINITE_FLOAT = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
NULLS = ("", "~", "null", "Null", "NULL")
BOOLEANS = {
    spelling: value
    for word, value in yaml.SafeLoader.bool_values.items()
    for spelling in (word, word.title(), word.upper())
}

type StringPredicate = Callable[[str, str], bool]
"""Given a dotted key and an unquoted scalar under it, returns whether the scalar stays a string."""


def parse_yaml(text: str, source_name: str, is_string: StringPredicate | None = None) -> Any:
    """Returns plain containers. Raises UsageError above a limit, and yaml.YAMLError for invalid syntax."""
    loader = _BoundedLoader(text, source_name, is_string)
    root = loader.get_single_node()
    return {} if root is None else loader.convert_node(root, "", ())


class _BoundedLoader(yaml.SafeLoader):
    """Replaces PyYAML's constructor, which cannot bound the expansion of aliases and merge keys."""

    def __init__(self, text: str, source_name: str, is_string: StringPredicate | None) -> None:
        super().__init__(text)
        self.name = source_name
        self.is_string = is_string or (lambda key, text: False)
        self.key_stack: list[str] = []
        self.composed_count = 0
        self.converted_count = 0
        self.character_count = 0
        self.interpolation_count = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return PLAIN_TAG if kind is yaml.ScalarNode and implicit[0] else super().resolve(kind, value, implicit)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Applies the limits during parsing, so that the remainder of an oversized file is never scanned."""
        self.key_stack.append(index.value if isinstance(index, yaml.ScalarNode) else "")
        self.composed_count += parent is None or index is not None  # The index of a mapping key is None.
        key = ".".join(filter(None, self.key_stack))
        self.check_size(self.peek_event(), key, len(self.key_stack) - 1, self.composed_count)
        node = super().compose_node(parent, index)
        self.key_stack.pop()
        return node

    def check_size(self, node: yaml.Node | yaml.Event, key: str, depth: int, value_count: int) -> None:
        if depth > MAX_DEPTH:
            self.raise_error(node, key, f"exceeds the limit of {MAX_DEPTH} levels of nesting")
        if value_count > MAX_VALUE_COUNT:
            self.raise_error(node, key, f"exceeds the limit of {MAX_VALUE_COUNT:,} values per file, aliases expanded")

    def raise_error(self, node: yaml.Node | yaml.Event, key: str, problem: str) -> NoReturn:
        line_number = node.start_mark.line + 1 if node.start_mark else 1
        raise UsageError(f"{self.name}, line {line_number}: {key[:120] or 'the document'} {problem}")

    def convert_node(self, node: yaml.Node, key: str, ancestors: tuple[yaml.Node, ...]) -> Any:
        if node in ancestors:
            self.raise_error(node, key, "has a recursive alias; an alias must be outside the value of its anchor")
        self.converted_count += 1
        self.check_size(node, key, len(ancestors), self.converted_count)
        tag, ancestors = node.tag.removeprefix(TAG_PREFIX), (*ancestors, node)
        if isinstance(node, yaml.ScalarNode):
            return self.convert_scalar(node, key, self.is_string(key, node.value))
        if isinstance(node, yaml.MappingNode) and tag == "map":
            return self.convert_mapping(node, key, ancestors)
        if not isinstance(node, yaml.SequenceNode) or not (tag == "seq" or PATH_TAG.fullmatch(tag)):
            self.raise_error(node, key, f"has the unsupported tag {tag}; remove the tag")
        items = [self.convert_node(child, key, ancestors) for child in node.value]
        return items if tag == "seq" else str(Path(*map(str, items)))

    def convert_mapping(self, node: yaml.MappingNode, key: str, ancestors: tuple[yaml.Node, ...]) -> dict[Any, Any]:
        merged_entries: dict[Any, Any] = {}
        entries: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                self.raise_error(key_node, key, "has a list or mapping as a key; use a name")
            if (key_node.tag, key_node.value) == (PLAIN_TAG, "<<"):
                sources = self.convert_node(value_node, key, ancestors)
                for source in reversed(sources) if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        self.raise_error(key_node, key, "has a merge key (<<) whose value is not a mapping")
                    merged_entries |= source
                continue
            child_key = f"{key}.{key_node.value}" if key else key_node.value
            is_name = key_node.value.lower() in ("yes", "no", "on", "off") or self.is_string(key, key_node.value)
            name = self.convert_scalar(key_node, child_key, is_name)
            if name is None:
                self.raise_error(key_node, key, "has a null key; put the key in quotes")
            if name in entries:
                self.raise_error(key_node, child_key, "is a duplicate key; remove one of the two")
            entries[name] = self.convert_node(value_node, child_key, ancestors)
        return merged_entries | entries

    def convert_scalar(self, node: yaml.ScalarNode, key: str, keeps_text: bool) -> Any:
        text, tag = node.value, node.tag.removeprefix(TAG_PREFIX)
        if violation := find_string_violation(text):
            self.raise_error(node, key, violation)
        self.character_count += len(text)
        self.interpolation_count += text.count("${")
        if self.character_count > MAX_FILE_BYTES:
            self.raise_error(node, key, f"exceeds the limit of {MAX_FILE_BYTES:,} characters, aliases expanded")
        if self.interpolation_count > MAX_INTERPOLATION_COUNT:
            self.raise_error(node, key, f"exceeds the limit of {MAX_INTERPOLATION_COUNT:,} interpolations")
        if tag == "str" or (tag == PLAIN_TAG and keeps_text and text not in NULLS):
            return text
        if tag in (PLAIN_TAG, "null") and text in NULLS:
            return None
        if tag in (PLAIN_TAG, "bool") and text in BOOLEANS:
            return BOOLEANS[text]
        if tag in (PLAIN_TAG, "int") and (DECIMAL_INTEGER.fullmatch(text) or PREFIXED_INTEGER.fullmatch(text)):
            if violation := find_integer_violation(text):
                self.raise_error(node, key, violation)
            return int(text.replace("_", ""), 10 if DECIMAL_INTEGER.fullmatch(text) else 0)
        if tag in (PLAIN_TAG, "float") and (FLOAT.fullmatch(text) or NON_FINITE_FLOAT.fullmatch(text)):
            return self.construct_yaml_float(node)
        if tag != PLAIN_TAG:
            self.raise_error(node, key, f"cannot be read with the tag {tag}; remove the tag")
        return text

"""`key=value` arguments, with paths and names quoted for Hydra so that users need not do it."""

import re
from itertools import islice
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, RangeSweep
from hydra.errors import HydraException
from omegaconf import MISSING

from bench.cli.string_keys import is_string_value
from bench.config_limits import MAX_ARGUMENT_VALUES, MAX_DEPTH, find_integer_violation, find_string_violation
from bench.errors import UsageError, first_line, require
from bench.yaml_loader import DECIMAL_INTEGER, FLOAT

TEXT_KEYS = re.compile(
    r"out|name|row|table|title|dataset\.(root|name)|train\.start_from|model\.(weights|weights_key|arch|factory)|"
    r"launcher\.\w+\.(partition|constraint)"
)
MOST_CHOICES = 1000
TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?:\$\{[^}]*\}|\\.|[^\[\]{}(),'"])+|.""", re.DOTALL)
"""A quoted string, a run of unquoted text, or one delimiter of Hydra's override grammar."""


class Override(NamedTuple):
    prefix: str
    key: str
    value: str

    def __str__(self) -> str:
        return f"{self.prefix}{self.key}" if self.prefix == "~" else f"{self.prefix}{self.key}={self.value}"

    def parsed(self) -> Any:
        return OverridesParser.create().parse_override(str(self)).value()


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _check_not_missing(key: str, text: str) -> None:
    require(text.strip("'\"") != MISSING, f"{key}={MISSING} is a placeholder; give a value, or omit {key}")


def _normalize_scalar(key: str, token: str) -> str:
    """Removes a number's leading zeros, with which Hydra parses it as a string, or quotes it if `key` is a string."""
    text = token.strip()
    _check_not_missing(key, text)
    is_number = FLOAT.fullmatch(text)
    if (is_number or text.lower() in ("true", "false", "inf", "nan")) and is_string_value(key, text):
        return quoted(text)
    if DECIMAL_INTEGER.fullmatch(text) and (violation := find_integer_violation(text)):
        raise UsageError(f"{key} {violation}")
    return re.sub(r"^([-+]?)0+(?=[0-9])", r"\1", text) if is_number else token


def _normalize_value(key: str, value: str) -> str:
    """Applies `_normalize_scalar` to each scalar in `value`, and checks the limits before Hydra parses it."""
    tokens: list[str] = []
    open_brackets: list[tuple[str, str]] = []
    """Each unclosed bracket, with the dotted key of the value that it opens."""
    current_key, value_count = key, 1
    for token in TOKEN.findall(value):
        if token in ("[", "{", "("):
            open_brackets.append((token, current_key))
        elif token in ("]", "}", ")"):
            current_key = open_brackets.pop()[1] if open_brackets else key
        elif token == ",":
            value_count += 1
        elif open_brackets and open_brackets[-1][0] == "{" and tokens[-1] in ("{", ","):
            name, colon, scalar = token.partition(":")
            current_key = f"{open_brackets[-1][1]}.{name.strip()}"
            token = name + colon + _normalize_scalar(current_key, scalar)
        else:
            token = _normalize_scalar(current_key, token)
        require(len(open_brackets) <= MAX_DEPTH, f"{key} exceeds the limit of {MAX_DEPTH} levels of nesting")
        require(
            value_count <= MAX_ARGUMENT_VALUES,
            f"{key} exceeds the limit of {MAX_ARGUMENT_VALUES:,} values per argument",
        )
        tokens.append(token)
    return "".join(tokens)


def choices(argument: str, multirun: bool) -> list[Override]:
    """One override, or under -m one for each value of a sweep."""
    match = re.fullmatch(r"(\+{0,2})([\w.@/-]+)=(.*)|(~)([\w.]+)", argument, re.DOTALL)
    if match is None:
        raise UsageError(
            f"'{argument}' is not of the form key=value; a list with spaces needs quotes: 'rows=[none, linf]'"
        )
    key = match[2] or match[5]
    require(key.count(".") < MAX_DEPTH, f"{key[:60]}... exceeds the limit of {MAX_DEPTH} levels of nesting")
    if violation := find_string_violation(argument):
        raise UsageError(f"the argument {key[:60]} {violation}")
    if match[4]:
        return [Override("~", match[5], "")]
    prefix, key, value = match.group(1, 2, 3)
    if TEXT_KEYS.fullmatch(key) and not re.fullmatch(r"null|(['\"]).*\1|\$\{.*\}.*", value):
        parts = value.split(",") if multirun else [value]
        for part in parts:
            _check_not_missing(key, part)
        return [Override(prefix, key, quoted(part)) for part in parts]
    normalized_value = _normalize_value(key, value)
    try:
        parsed = OverridesParser.create().parse_override(f"{prefix}{key}={normalized_value}")
    except HydraException as error:
        require(not value.startswith(("[", "{")), f"cannot read '{argument}'; write a list as key=[a,b]")
        if multirun and "," in value:
            raise UsageError(f"cannot read the values of '{argument}'; put each in quotes") from error
        return [Override(prefix, key, quoted(value))]
    if not parsed.is_sweep_override():
        return [Override(prefix, key, normalized_value)]
    require(multirun, f"'{argument}' has several values; write a list as '{key}=[{value}]', or sweep over them with -m")
    require(parsed.is_discrete_sweep(), f"'{argument}' is no list of values; use key=a,b or key=range(1,4)")
    try:
        sweep = parsed.value()
        # Hydra materialises a shuffled range before it yields the first value.
        is_too_long = isinstance(sweep, RangeSweep) and any(True for _ in islice(sweep.range(), MOST_CHOICES, None))
        values = [] if is_too_long else list(islice(parsed.sweep_string_iterator(), MOST_CHOICES + 1))
    except (HydraException, ValueError, ArithmeticError) as error:
        raise UsageError(f"cannot expand '{argument}': {first_line(error)}") from error
    require(0 < len(values) <= MOST_CHOICES, f"'{argument}' must have from 1 to {MOST_CHOICES:,} values")
    return [Override(prefix, key, each) for each in values]

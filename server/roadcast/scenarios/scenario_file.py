"""A scenario by name, or from a small YAML or JSON file."""

import re
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import yaml

from roadcast.radio import SCENARIOS, Scenario
from roadcast.scenarios.text import read_number, read_text

_KEYS = {each.name: each.default is MISSING for each in fields(Scenario)}
"""Each key, and whether a file must give it."""
_RANGE = re.compile(r"(\d+)(?:\.0+)?(?:\s*(?:-|\u2013|\.\.|to|,)\s*(\d+)(?:\.0+)?)?")


def find_scenario(name_or_path: str) -> Scenario:
    if scenario := SCENARIOS.get(name_or_path.lower()):
        return scenario
    path = Path(name_or_path)
    if not path.is_file():
        raise ValueError(
            f"{name_or_path!r} is neither a file nor one of the scenarios {', '.join(SCENARIOS)}"
        )
    text = read_text(path, limit_mb=1)
    try:
        return _parse(text, path.stem)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"{path}, line {line}: {error.problem}") from error
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path}: {str(error).splitlines()[0]}") from error


def read_range(text: str) -> tuple[int, int]:
    """`12` or `10-20`."""
    match = _RANGE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a whole number or a range such as 10-20")
    return int(match[1]), int(match[2] or match[1])


def _parse(text: str, default_name: str) -> Scenario:
    # Nodes, not values: loading would drop a repeated key in silence, and read 010 as 8.
    root = yaml.compose(text.expandtabs(2).replace("\u00a0", " "), yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("a scenario is lines of `key: value`, such as `deadline_ms: 100`")
    values: dict[str, Any] = {}
    for key_node, node in root.value:
        key = re.sub(r"[\s-]+", "_", _scalar(key_node).strip().lower())
        if key not in _KEYS:
            raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_KEYS)}")
        if key in values:
            raise ValueError(f"{key} is given twice")
        try:
            values[key] = _value(key, node)
        except ValueError as error:
            raise ValueError(f"{key} on line {node.start_mark.line + 1}: {error}") from error
    values.setdefault("name", default_name)
    if missing := [key for key, required in _KEYS.items() if required and key not in values]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    return Scenario(**values)


def _value(key: str, node: yaml.Node) -> str | float | tuple[int, int]:
    if key in ("receivers", "flows"):
        ends = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return read_range("-".join(map(_scalar, ends)))
    text = _scalar(node)
    if key == "name":
        return text
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the comma in {text} may mark thousands or decimals; write it without one")
    return read_number(re.sub(rf"(?i)\s*{key.rpartition('_')[2]}$", "", text))


def _scalar(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ValueError("expected a single value")
    # JSON escapes a character beyond U+FFFF as two surrogates, which YAML leaves apart.
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

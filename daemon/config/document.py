"""YAML as people type it, read into plain values that remember their line.

Every scalar stays text until the key that it belongs to gives it a type, so `camera: 01` keeps its zero.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from framedrift.daemon.config.address import looks_like_address
from framedrift.daemon.config.site import PATH_KEYS, PATH_LISTS
from framedrift.daemon.system.errors import UserError, cause

MAX_BYTES = 256 * 1024
_MAX_VALUES = 100_000
_MAX_DEPTH = 12
_RIVALS = {"password": "password_file", "password_file": "password"}
KeyPath = tuple[str | int, ...]


@dataclass
class Document:
    values: dict[str, Any]
    places: dict[KeyPath, str]
    """`file:line` of each key."""

    def place(self, path: KeyPath) -> str:
        """Where this key is, or the nearest that encloses it."""
        return next(self.places[path[:end]] for end in range(len(path), -1, -1) if path[:end] in self.places)


def read(path: Path, extended_by: tuple[Path, ...] = ()) -> Document:
    """A file merged over those that it `extends`, with relative paths resolved."""
    if path.resolve() in (each.resolve() for each in extended_by):
        raise UserError(f"`extends` goes round in a loop: {' -> '.join(map(str, (*extended_by, path)))}; remove one")
    reader = _Reader(path)
    root = _compose(path)
    values = {} if root is None else reader.value(root, ())
    if not isinstance(values, dict):
        raise UserError(f"{path}:1: a site file is a list of `key: value` lines, with a space after each colon")
    parent = values.pop("extends", None)
    if parent is None:
        return Document(values, reader.places)
    if not isinstance(parent, str):
        raise UserError(f"{reader.places['extends',]}: extends takes the name of one file")
    base = read(path.parent / parent, (*extended_by, path))
    return Document(merged(base.values, values), base.places | reader.places)


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Maps merge; everything else replaces, and either form of a password replaces the other."""
    result = {name: value for name, value in base.items() if _RIVALS.get(name) not in over}
    for name, value in over.items():
        below = result.get(name)
        result[name] = merged(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return result


def _compose(path: Path) -> yaml.Node | None:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 1024} KB")
        return yaml.compose(content, yaml.BaseLoader)
    except OSError as error:
        raise UserError(f"cannot read {path}: {cause(error)}") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        # The parser's own words quote the file, and so may quote a password.
        mark = error.problem_mark
        if "\\t" in str(error.problem):
            remedy = "YAML does not allow tabs here; use spaces"
        elif "single document" in str(error.context):
            remedy = "a site file describes one camera; remove the `---` and what follows it"
        else:
            remedy = "not valid YAML; check indentation, brackets and quotes here and just above, and quote punctuation"
        raise UserError(f"{path}:{mark.line + 1 if mark else 1}: {remedy}") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0
        self.places: dict[KeyPath, str] = {(): str(path)}

    def _at(self, node: yaml.Node) -> str:
        return f"{self._path}:{node.start_mark.line + 1}"

    def value(self, node: yaml.Node, at: KeyPath) -> Any:
        self._count += 1
        if self._count > _MAX_VALUES or len(at) > _MAX_DEPTH:
            raise UserError(f"{self._at(node)}: too many values, or nested too deeply, once aliases are expanded")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, at)
        if isinstance(node, yaml.SequenceNode):
            self.places.update({(*at, index): self._at(item) for index, item in enumerate(node.value)})
            return [self.value(item, (*at, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        if not node.style and node.value in ("null", "Null", "NULL", "~"):
            return None
        is_path = len(at) in (1, 2) and (at[-1] in PATH_KEYS or (at == ("source", "url") and "://" not in node.value))
        if not ((is_path or at[:2] in PATH_LISTS) and node.value):
            return node.value
        path = str(self._path.absolute().parent / os.path.expanduser(node.value))
        if at == ("source", "url") and looks_like_address(node.value) and not os.path.exists(path):
            raise UserError(f"{self._at(node)}: source.url looks like an address; start it with rtsp:// or http://")
        return path

    def _mapping(self, node: yaml.MappingNode, at: KeyPath) -> dict[str, Any]:
        values: dict[str, Any] = {}
        shared: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise UserError(f"{self._at(key)}: a key must be plain text; quote a value that holds braces")
            name, empty = key.value, isinstance(item, yaml.ScalarNode) and not item.style and not item.value
            if empty and (node.flow_style or ":" in name):
                raise UserError(f"{self._at(key)}: a key has no value; put a space after the colon, and quote commas")
            if name in seen:
                raise UserError(f"{self._at(key)}: `{name}` is already on line {seen[name]}; keep one")
            seen[name] = key.start_mark.line + 1
            self.places[(*at, name)] = self._at(key)
            if name == "password" and (empty or str(item.tag).startswith("!")):
                raise UserError(f"{self._at(key)}: YAML reads no password here; put it in quotes")
            if name == "<<" and isinstance(item, yaml.MappingNode):
                shared = self.value(item, at)
            elif not empty:  # a key with nothing after it keeps its defaults
                values[name] = self.value(item, (*at, name))
        return shared | values

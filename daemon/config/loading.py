"""From a site file to a validated `Site`, or to one line that says what is wrong and where."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from framedrift.daemon.config import document
from framedrift.daemon.config.site import UNNAMED, Site
from framedrift.daemon.system.errors import UserError

_STAND_INS = {"site": UNNAMED[0], "camera": UNNAMED[1], "source": {"url": "given"}}


def section_of(field: FieldInfo) -> type[BaseModel] | None:
    kinds = get_args(field.annotation) or (field.annotation,)
    return next(
        (kind for kind in kinds if isinstance(kind, type) and not get_args(kind) and issubclass(kind, BaseModel)), None
    )


def keys(model: type[BaseModel] = Site, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every key by its dotted name, sections included."""
    for name, field in model.model_fields.items():
        yield prefix + name, field
        if section := section_of(field):
            yield from keys(section, f"{prefix}{name}.")


def trusted_file(site_file: Path) -> Path:
    """Where `check --trust` keeps a camera's certificate. It stands in for `source.ca_file`."""
    return site_file.with_suffix(".camera.pem")


def load(path: Path) -> Site:
    site = _load(path)
    if site.source.ca_file or not trusted_file(path).exists():
        return site
    return site.model_copy(update={"source": site.source.model_copy(update={"ca_file": trusted_file(path)})})


def _load(path: Path) -> Site:
    return _validated(document.read(path))


def load_for_footage(path: Path | None, options: dict[str, Any] | None = None) -> Site:
    """For commands that are given their source: the file is optional and need not name a camera; `options` win."""
    read = document.read(path) if path else document.Document({}, {(): "options"})
    return _validated(
        document.Document(document.merged(document.merged(_STAND_INS, read.values), options or {}), read.places)
    )


def without_unset(options: dict[str, Any]) -> dict[str, Any]:
    """Command-line options as site-file keys, less those that were not given."""
    return {
        name: without_unset(value) if isinstance(value, dict) else value
        for name, value in options.items()
        if value is not None
    }


def _validated(read: document.Document) -> Site:
    try:
        return Site.model_validate(read.values)
    except ValidationError as failure:
        # A misspelt key also makes the right one missing, and is the more useful to hear of.
        error = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
        more = f" (and {failure.error_count() - 1} more)" if failure.error_count() > 1 else ""
        raise UserError(f"{read.place(error['loc'])}: {_explained(error)}{more}") from None


def _explained(error: ErrorDetails) -> str:
    name, kind, given = ".".join(map(str, error["loc"])), error["type"], error["input"]
    limits = error.get("ctx", {})
    if kind == "extra_forbidden":
        return f"unknown key `{name}`{_suggestion(name)}"
    if kind == "missing":
        return f"{name} is required" if isinstance(error["loc"][-1], str) else f"{name}: a pair needs two numbers"
    if kind == "model_type":
        return f"{name} is a section: put its keys on indented lines below it, each with a space after its colon"
    if kind == "value_error":
        return f"{name} {limits['error']}".strip()
    message = f"{name} {re.sub(r'^(Input|String|List|Tuple|Dictionary) ', '', error['msg'])}"
    if kind == "less_than_equal" and limits["le"] == 1:
        as_share = f"; for {float(given):g}% write {float(given) / 100:g}" if float(given) <= 100 else ""
        return message + (", a fraction of the picture's width or height" if name.startswith("masks") else as_share)
    if kind in ("float_parsing", "int_parsing"):
        return f"{name} should be a {'whole ' * (kind == 'int_parsing')}number, with no unit, comma or percent sign"
    return message


def _suggestion(name: str) -> str:
    import difflib  # which a sound site file never needs

    known = ["extends", *dict(keys())]
    section, _, leaf = name.rpartition(".")
    siblings = {each.rpartition(".")[2]: each for each in known if each.rpartition(".")[0] == section}
    elsewhere = [each for each in known if each.rpartition(".")[2] == leaf]
    close = [siblings[each] for each in difflib.get_close_matches(leaf.lower(), siblings, 1, 0.7)]
    nearest = close or elsewhere or difflib.get_close_matches(name, known, 1, 0.4)
    return f"; did you mean `{nearest[0]}`?" if nearest else "; see docs/configuration.md"

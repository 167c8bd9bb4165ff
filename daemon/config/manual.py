"""The JSON Schema and the reference page, both made from the declarations. `make generated` writes them."""

from __future__ import annotations

import json
from typing import Any

from pydantic.fields import FieldInfo

from framedrift.daemon.config.loading import keys, section_of
from framedrift.daemon.config.site import RESTART_KEYS, Site


def _as_typed(node: Any) -> Any:
    """Nothing is required, since `extends` may supply it; and text may look like a number, as `camera: 01` does."""
    if isinstance(node, dict):
        node = {name: _as_typed(value) for name, value in node.items() if name != "required"}
        if node.get("type") == "string" and "enum" not in node:
            node["type"] = ["string", "number"]
        elif node.get("type") == "object":
            node["type"] = ["object", "null"]
    return [_as_typed(item) for item in node] if isinstance(node, list) else node


def schema() -> str:
    found = _as_typed(Site.model_json_schema())
    found["properties"]["extends"] = {"type": "string", "description": "A file whose keys this one inherits."}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **found}, indent=1)


def _allowed(field: FieldInfo) -> str:
    limits = [f"{getattr(each, side):g}" for side in ("ge", "le") for each in field.metadata if hasattr(each, side)]
    choices = [each for each in getattr(field.annotation, "__args__", ()) if isinstance(each, str)]
    return " to ".join(limits) or ", ".join(f"`{choice}`" for choice in choices)


def reference() -> str:
    rows: dict[str, list[str]] = {"": []}
    for name, field in keys():
        section, _, leaf = name.rpartition(".")
        if not section_of(field):
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`".replace('"', "")
            restart = " Needs a restart." * (name in RESTART_KEYS)
            rows.setdefault(section, []).append(
                f"| `{leaf}` | {default} | {_allowed(field)} | {field.description}{restart} |"
            )
    lines = [
        "# Site file keys",
        "",
        "Made by `make generated` from the declarations in the code. A reload applies every key",
        "that is not marked as needing a restart. [Configure](configuration.md) explains the file.",
    ]
    for section, table in rows.items():
        note = ["Needs a restart. `null` in place of the section turns it off.", ""] * (section in RESTART_KEYS)
        lines += [
            "",
            f"## {section or 'Top level'}",
            "",
            *note,
            "| key | default | allowed | effect |",
            "| --- | --- | --- | --- |",
            *table,
        ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())

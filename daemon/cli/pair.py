"""`framedrift pair`."""

from __future__ import annotations

from pathlib import Path

import click

from framedrift import api
from framedrift.daemon.config.loading import load_for_footage, without_unset
from framedrift.daemon.results import matrix, rounded, to_json, warp_fields
from framedrift.daemon.sources.pictures import read_header
from framedrift.estimators.tracking.alignment import Method


def pair(a: Path, b: Path, method: Method, members: int | None, aggregate: str | None, config: Path | None) -> None:
    site = load_for_footage(config, without_unset({"ensemble": {"members": members, "aggregate": aggregate}}))
    found = api.align(a, b, site, method=method)
    fields = {"H": matrix(found.H), "reason": found.reason, "method": found.method}
    figures = {"error_px": rounded(found.error_px), "confidence": rounded(found.confidence)}
    sizes = {"size": found.size, "reference_size": read_header(a).size}
    click.echo(to_json({"schema": 1, **fields, **figures, **sizes, "warp": warp_fields(found), "flags": found.flags}))

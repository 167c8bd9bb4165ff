"""`framedrift pair`."""

from __future__ import annotations

from pathlib import Path

import click

from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.results import matrix, rounded, to_json
from framedrift.daemon.sources.pictures import read_picture
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.pair import Method, align
from framedrift.models.runtime import OnnxModel


def pair(a: Path, b: Path, method: Method, members: int | None, aggregate: str | None, config: Path | None) -> None:
    given = {"members": members, "aggregate": aggregate}
    site = load_for_footage(config, {"ensemble": {name: value for name, value in given.items() if value is not None}})
    fixed, moving, network = read_picture(a).view, read_picture(b).view, OnnxModel(site.model)
    assert fixed and moving
    if method == "cnn" and not network.load():
        raise UserError("--method cnn needs the network")
    found = align(fixed, moving, site, method, network if site.ensemble.enabled or method == "cnn" else None)
    fields = {"H": matrix(found.b_to_a_px), "reason": found.reason, "method": found.method}
    figures = {"error_px": rounded(found.error_px), "confidence": rounded(found.confidence)}
    click.echo(to_json({"schema": 1, **fields, **figures, "size": moving.size, "reference_size": fixed.size}))

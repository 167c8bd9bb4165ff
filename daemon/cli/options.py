"""Arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path, readable=False)
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
site_file: Decorator = click.argument("site_file", metavar="SITE.yaml", type=PATH)
source: Decorator = click.argument("source", type=PATH)
config: Decorator = click.option("--config", type=PATH, metavar="SITE.yaml", help="Settings, masks and zones to use.")
force: Decorator = click.option(
    "--force", is_flag=True, help="Let an output replace a file that framedrift did not write."
)


def output(meaning: str, **settings: Any) -> Decorator:
    return click.option("--output", "-o", type=PATH, metavar="FILE", help=meaning, **settings)

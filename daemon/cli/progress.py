"""A progress bar, on a terminal only."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import TypeVar, cast

import click

T = TypeVar("T")


def progress(items: Iterable[T], total: int | None, label: str) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    bar = track(items, label, total, console=Console(stderr=True), transient=True, refresh_per_second=2)
    # One that an error cut short would stay on the screen, and keep the cursor hidden.
    return click.get_current_context().with_resource(closing(cast(Generator[T, None, None], bar)))

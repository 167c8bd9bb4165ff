"""`framedrift anchor`: its subcommands. The work is in `state_folder`, which is imported only when one runs."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from framedrift.daemon.cli.options import PATH, force, site_file
from framedrift.daemon.system.errors import UserError

if TYPE_CHECKING:
    from framedrift.daemon.cli.state_folder import StateFolder

picture = click.option("--picture", type=PATH, help="The present view, in place of asking the camera.")


def file_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    named = click.option(
        "--output", "-o", "--input", "named", type=PATH, metavar="FILE", help="Another way to give FILE."
    )
    return click.argument("file", type=PATH, required=False)(named(command))


def _folder(site_file: Path) -> StateFolder:
    from framedrift.daemon.cli.state_folder import StateFolder

    return StateFolder(site_file)


@click.group(no_args_is_help=False)
def anchor() -> None:
    """Look after a camera's reference, whether or not its daemon is running.

    In place of SITE.yaml, each command takes a folder that `analyze --state` has written.
    """


@anchor.command("list")
@site_file
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_(site_file: Path, as_json: bool) -> None:
    """Show the anchors, and why each was made."""
    click.echo(_folder(site_file).listing(as_json=as_json))


@anchor.command()
@site_file
@file_argument
@force
def export(site_file: Path, file: Path | None, named: Path | None, force: bool) -> None:
    """Write the reference picture to FILE."""
    click.echo(_folder(site_file).export(file or named, force=force))


@anchor.command()
@site_file
@file_argument
@force
def lens(site_file: Path, file: Path | None, named: Path | None, force: bool) -> None:
    """Write what has been learnt of the lens to FILE, as an OpenCV calibration."""
    click.echo(_folder(site_file).export_lens(file or named, force=force))


@anchor.command()
@site_file
@file_argument
@force
def backup(site_file: Path, file: Path | None, named: Path | None, force: bool) -> None:
    """Write every epoch to FILE."""
    click.echo(_folder(site_file).backup(file or named, force=force))


@anchor.command()
@site_file
@file_argument
def restore(site_file: Path, file: Path | None, named: Path | None) -> None:
    """Read every epoch back from FILE."""
    if not (backup := file or named):
        raise UserError("`anchor restore` needs the backup: framedrift anchor restore SITE.yaml FILE")
    click.echo(_folder(site_file).change("restore", backup=backup))


@anchor.command()
@site_file
@picture
def reset(site_file: Path, picture: Path | None) -> None:
    """Start a new epoch from the present view. The old one is kept."""
    click.echo(_folder(site_file).change("reset", picture=picture))


@anchor.command()
@site_file
def revert(site_file: Path) -> None:
    """Go back to the epoch before."""
    click.echo(_folder(site_file).change("revert"))


@anchor.command()
@site_file
@picture
def acknowledge(site_file: Path, picture: Path | None) -> None:
    """Accept the present drift: its alert clears, and no coordinate moves."""
    click.echo(_folder(site_file).change("acknowledge", picture=picture))


@anchor.command()
@site_file
@picture
@click.option(
    "--point", "points", multiple=True, metavar="X,Y=X,Y", help="A spot in the present view, then in the reference."
)
def tie(site_file: Path, picture: Path | None, points: tuple[str, ...]) -> None:
    """Tie a view that matches nothing to the reference, by four --point pairs."""
    number = r"\s*(\d+(?:\.\d*)?)\s*"
    found = [re.fullmatch(f"{number},{number}[=:,]{number},{number}", point) for point in points]
    if len(found) != 4 or not all(found):
        raise UserError("`anchor tie` takes four of --point X,Y=X,Y: a spot in the present view, then in the reference")
    click.echo(_folder(site_file).change("tie", picture=picture, pairs=[each.groups() for each in found if each]))


@anchor.command()
@site_file
@click.argument("old_camera", metavar="[OLD-CAMERA]", required=False)
def rename(site_file: Path, old_camera: str | None) -> None:
    """Hand the anchors and history to the site and camera that the file now names.

    Without a state_dir in the file, give the camera's old name, so that its folder can be moved.
    """
    click.echo(_folder(site_file).rename(old_camera))

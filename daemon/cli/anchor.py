"""`framedrift anchor`."""

from __future__ import annotations

import io
import re
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click
from PIL import Image

from framedrift.daemon import actions
from framedrift.daemon.camera import Camera
from framedrift.daemon.config.loading import load
from framedrift.daemon.config.site import Site
from framedrift.daemon.results import to_json
from framedrift.daemon.sources.opening import present_frame
from framedrift.daemon.state import control, store
from framedrift.daemon.state.epoch import Epoch
from framedrift.daemon.state.history import History
from framedrift.daemon.state.lock import InUse, hand_over, locked
from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.files import replacing


def anchor(action: str, site_file: Path, file: Path | None, points: tuple[str, ...], as_json: bool) -> None:
    site = load(site_file)
    if file and action not in ("export", "backup", "restore"):
        raise UserError(f"`anchor {action}` takes no file")
    if action == "list":
        _list(_stored(site)[1], as_json)
    elif action == "export":
        _export(site, file)
    elif action == "backup":
        path, epoch = _stored(site)
        target = file or Path(f"{site.camera}-{epoch.reference_id}.db")
        with replacing(target) as scratch:
            store.copy(path, scratch)
        click.echo(f"wrote {target}")
    else:
        request = {"action": action, "arguments": {"pairs": _pairs(points)} if action == "tie" else {}}
        click.echo(_change(site, request, file))


def _stored(site: Site) -> tuple[Path, Epoch]:
    try:
        opened = store.Store(site.state_folder)
    except PermissionError as error:
        raise UserError(f"cannot read {site.state_folder}: {cause(error)}; use sudo") from None
    epoch = opened.load()
    if opened.path is None or epoch is None:
        raise UserError(f"{site.state_folder} holds no reference yet; the daemon takes one from the first good frame")
    return opened.path, epoch


def _list(epoch: Epoch, as_json: bool) -> None:
    rows = epoch.listing()
    if as_json:
        click.echo(to_json({"reference_id": epoch.reference_id, "epoch": epoch.number, "anchors": rows}))
        return
    click.echo(f"reference {epoch.reference_id}, epoch {epoch.number}, {epoch.size[0]}x{epoch.size[1]}")
    click.echo(f"{'id':>4}  {'made':24}  {'why':12}  {'drift px':>8}  {'tie px':>6}")
    for row in rows:
        place = "not tied in" if row["error_px"] is None else f"{row['drift_px']:8.1f}  {row['error_px']:6.2f}"
        click.echo(f"{row['id']:>4}  {row['created']:24}  {row['reason']:12}  {place}{'  active' * row['active']}")


def _export(site: Site, file: Path | None) -> None:
    """In its stored format the file is the very one that the id is a hash of."""
    epoch = _stored(site)[1]
    image, formats = Image.open(io.BytesIO(epoch.picture)), Image.registered_extensions()
    target = file or Path(f"{site.camera}-{epoch.reference_id}.{str(image.format).lower().replace('jpeg', 'jpg')}")
    if formats.get(target.suffix.lower()) not in (image.format, "JPEG", "PNG", "TIFF"):
        raise UserError(f"{target} needs the ending .jpg, .png or .tif")
    with replacing(target) as scratch:
        if formats[target.suffix.lower()] == image.format:
            scratch.write_bytes(epoch.picture)
        else:
            image.convert("RGB").save(scratch, exif=image.getexif())
    click.echo(f"wrote {target}")


def _pairs(points: tuple[str, ...]) -> list[list[float]]:
    number = r"\s*(\d+(?:\.\d*)?)\s*"
    found = [re.fullmatch(f"{number},{number}[=:,]{number},{number}", point) for point in points]
    if len(found) != 4 or not all(found):
        raise UserError("`anchor tie` takes four of --point X,Y=X,Y: a spot in the present view, then in the reference")
    return [[float(part) for part in each.groups()] for each in found if each]


def _change(site: Site, request: dict[str, Any], backup: Path | None) -> str:
    folder = site.state_folder
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder))
            running = False
        except InUse:
            running = True
        if request["action"] == "restore":
            stack.callback((folder / actions.STAGED_BACKUP).unlink, missing_ok=True)
            _stage(backup, folder)
        if running:
            return control.ask(folder, request)
        # A restore must work on a store that is too damaged to open.
        opened = None if request["action"] == "restore" else store.Store(folder)
        if opened:
            opened.mend()
        camera, history = Camera(site, opened, None), History(folder)
        done = actions.perform(camera, partial(present_frame, site.source), request)
        for event in camera.events:
            history.add("event", event.json, owed=site.mqtt is not None)
        history.flush(force=True)
        return done


def _stage(backup: Path | None, folder: Path) -> None:
    """The service's sandbox cannot read the user's folders, so the file is brought to it."""
    if backup is None:
        raise UserError("`anchor restore` needs the backup: framedrift anchor restore SITE.yaml FILE")
    try:
        (folder / actions.STAGED_BACKUP).unlink(missing_ok=True)
        shutil.copyfile(backup, folder / actions.STAGED_BACKUP)
    except OSError as error:
        raise UserError(f"cannot copy {backup} into {folder}: {cause(error)}") from None
    hand_over(folder)

"""The work of `framedrift anchor`, on one camera's state folder."""

from __future__ import annotations

import io
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from PIL import Image

from framedrift.daemon import actions, lens_files
from framedrift.daemon.camera import Camera, check_owner, owner_of
from framedrift.daemon.config.loading import load, load_for_footage
from framedrift.daemon.pipeline import Pipeline
from framedrift.daemon.results import to_json
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.opening import present_frame
from framedrift.daemon.sources.pictures import SUFFIXES_BY_FORMAT, opened, read_picture
from framedrift.daemon.state import control, history, store
from framedrift.daemon.state.epoch import Epoch
from framedrift.daemon.state.lock import InUse, hand_over, locked
from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.files import OutputGuard, beginning, replacing
from framedrift.estimators.solving.calibration import focal_length_known


class StateFolder:
    def __init__(self, site_file: Path) -> None:
        self._site_file = site_file
        self._site = load_for_footage(None, {"state_dir": site_file}) if site_file.is_dir() else load(site_file)
        self._folder = self._site.state_folder

    def _store(self) -> store.Store:
        try:
            return store.Store(self._folder)
        except PermissionError as error:
            raise UserError(f"cannot read {self._folder}: {cause(error)}; use sudo") from None

    def _stored(self) -> tuple[Path, Epoch]:
        stored = self._store()
        if stored.path is None or (epoch := stored.load()) is None:
            raise UserError(f"{self._folder} holds no reference yet; the daemon takes one from the first good frame")
        check_owner(epoch, self._site, str(self._folder))
        return stored.path, epoch

    def _guard(self, *, force: bool) -> OutputGuard:
        return OutputGuard([self._site_file, self._site.reference, *self._folder.iterdir()], force=force)

    def listing(self, *, as_json: bool) -> str:
        epoch = self._stored()[1]
        rows = epoch.listing()
        if as_json:
            return to_json({"reference_id": epoch.reference_id, "epoch": epoch.number, "anchors": rows})
        lines = [
            f"reference {epoch.reference_id}, epoch {epoch.number}, {epoch.size[0]}x{epoch.size[1]}",
            f"{'id':>4}  {'made':24}  {'why':12}  {'drift px':>8}  {'tie px':>6}",
        ]
        for row in rows:
            place = "not tied in" if row["error_px"] is None else f"{row['drift_px']:8.1f}  {row['error_px']:6.2f}"
            lines.append(
                f"{row['id']:>4}  {row['created']!s:24}  {row['reason']:12}  {place}{'  active' * row['active']}"
            )
        return "\n".join(lines)

    def export(self, file: Path | None, *, force: bool) -> str:
        """In its stored format, the file is the very one that the id is a hash of."""
        epoch = self._stored()[1]
        image = opened(io.BytesIO(epoch.picture))
        own = SUFFIXES_BY_FORMAT[str(image.format).replace("MPO", "JPEG")].split()
        target, content = file or Path(f"{self._site.camera}-{epoch.reference_id}{own[0]}"), epoch.picture
        if target.suffix.lower() not in own:
            kind = Image.registered_extensions().get(target.suffix.lower())
            if kind not in ("JPEG", "PNG", "TIFF"):
                raise UserError(f"{target} needs the ending {own[0]}, .jpg, .png or .tif")
            image.convert("RGB").save(converted := io.BytesIO(), kind, exif=image.getexif())
            content = converted.getvalue()
        with replacing(self._guard(force=force).allow(target, lambda old: old.read_bytes() == content)) as scratch:
            scratch.write_bytes(content)
        return f"wrote {target}" + f"; it is converted, so only a {own[0]} file has the reference's id" * (
            content is not epoch.picture
        )

    def export_lens(self, file: Path | None, *, force: bool) -> str:
        epoch, target = self._stored()[1], file or Path(f"{self._site.camera}-lens.yml")
        given = lens_files.given_lens(self._site.lens)
        prior = epoch.map.lens.prior(epoch.size, given and given(epoch.size))
        lens = epoch.map.lens.lens if epoch.map.lens.evidence.information.any() or not given else given(epoch.size).lens
        if not focal_length_known(lens, prior.lens_covariance):
            raise UserError("the camera has not yet moved enough to show its focal length; set lens.field_of_view_deg")
        if target.suffix.lower() not in (".yml", ".yaml", ".xml", ".json"):
            raise UserError(f"{target} needs the ending .yml, .xml or .json")
        self._guard(force=force).allow(target, lambda old: lens_files.MARK.encode() in beginning(old))
        with replacing(target) as scratch:
            return f"wrote {target}, for {lens_files.write(lens, epoch.size, scratch)}"

    def backup(self, file: Path | None, *, force: bool) -> str:
        path, epoch = self._stored()

        def is_earlier_backup(old: Path) -> bool:
            with suppress(UserError):
                return old.name not in store.FILES and store.read_backup(old).owner in (None, epoch.owner)
            return False

        target = self._guard(force=force).allow(
            file or Path(f"{self._site.camera}-{epoch.reference_id}.db"), is_earlier_backup
        )
        store.copy(path, target)
        return f"wrote {target}"

    def rename(self, old_camera: str | None) -> str:
        if not self._site.named:
            raise UserError("`anchor rename` takes the site file that has the new names")
        source = self._folder.with_name(old_camera) if old_camera and not self._site.state_dir else self._folder
        if not (source / store.FILES[0]).exists():
            raise UserError(f"{source} holds no anchors" + "; give the camera's old name too" * (not old_camera))
        if source != self._folder and self._folder.exists() and any(self._folder.iterdir()):
            raise UserError(f"{self._folder} already holds a camera's state; move it away first")
        try:
            with locked(source):
                stored = store.Store(source)
                stored.mend()
                epoch = stored.load()
                if not (epoch and stored.save(replace(epoch, owner=owner_of(self._site)))):
                    raise UserError(f"cannot write to {source}; is the disk full or read-only?")
        except InUse:
            raise UserError(f"a daemon is using {source}; stop it first") from None
        source.replace(self._folder)
        return f"{self._folder} now belongs to {owner_of(self._site)}"

    def _present(self, picture: Path | None) -> Frame:
        if picture is None and not self._site.named:
            raise UserError("a state folder names no camera; give the present view with --picture")
        return read_picture(picture) if picture else present_frame(self._site.source)

    def change(
        self, action: str, *, backup: Path | None = None, picture: Path | None = None, pairs: Sequence[object] = ()
    ) -> str:
        site, folder = self._site, self._folder
        request = control.Request.model_validate({"action": action, "owner": owner_of(site), "pairs": pairs})
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(folder))
                running = False
            except InUse:
                running = True
            if backup:
                stack.callback((folder / actions.STAGED_BACKUP).unlink, missing_ok=True)
                self._stage(backup)
            if running and picture:
                raise UserError("the daemon is running, and uses its own present view; leave out --picture")
            if running:
                return control.ask(folder, request)
            try:
                stored = store.Store(folder)
                stored.mend()
            except UserError:
                if not backup:  # a restore must work on a store that is too damaged to open
                    raise
                stored = None
            of_analyze = stored and stored.path and not (folder / history.FILE).exists()
            pipeline = Pipeline(Camera(site, stored, None))
            done = actions.Operator(pipeline, partial(self._present, picture)).perform(request)
            if not of_analyze:  # which has no history, and would be taken for a daemon's if it had
                record = history.History(folder)
                for event in pipeline.events:
                    record.add("event", event.json, owed=site.mqtt is not None)
                record.flush(force=True)
            return done

    def _stage(self, backup: Path) -> None:
        """The service's sandbox cannot read the user's folders, so the file is brought to it."""
        try:
            (self._folder / actions.STAGED_BACKUP).unlink(missing_ok=True)
            shutil.copyfile(backup, self._folder / actions.STAGED_BACKUP)
        except OSError as error:
            raise UserError(f"cannot copy {backup} into {self._folder}: {cause(error)}") from None
        hand_over(self._folder)

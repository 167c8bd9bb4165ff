"""A camera for footage and for programs: one that no daemon runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from framedrift.daemon.camera import Camera
from framedrift.daemon.config.site import Site
from framedrift.daemon.state import history
from framedrift.daemon.state.lock import locked
from framedrift.daemon.state.store import Store
from framedrift.daemon.system.errors import UserError
from framedrift.models.runtime import OnnxModel


@contextmanager
def footage_camera(site: Site, state: Path | None) -> Iterator[Camera]:
    """A camera that is no daemon's. With a `state` folder it resumes from there, and keeps its anchors there."""
    if state is None:
        yield Camera(site, None, OnnxModel(site.model))
        return
    if (state / history.FILE).exists():
        raise UserError(f"{state} belongs to a daemon; give this a state folder of its own")
    with locked(state):
        store = Store(state)
        store.mend()
        camera = Camera(site, store, OnnxModel(site.model))
        if camera.mismatched:
            raise UserError(f"{state} holds another reference than {site.reference}; use another state folder")
        try:
            yield camera
        finally:
            camera.save()

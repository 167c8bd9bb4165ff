import os
from contextlib import ExitStack, closing
from functools import lru_cache

import pytest
from hypothesis import settings

from benchmarks import rig
from framedrift.daemon.config.site import Mqtt
from framedrift.daemon.simulator import rendering
from framedrift.daemon.simulator.encoding import encode
from tests.support import SIZE, lens, shot

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # torch's idle threads would spin on the other workers' cores
_painted = lru_cache(16)(rendering.farm)  # most tests look at one of a few farms, which are slow to paint
rendering.farm = lambda *arguments: _painted(*arguments).copy()


def pytest_collection_modifyitems(items):
    """The longest go first, so that no core is left to finish one alone."""
    items.sort(key=lambda item: item.path.parent.name not in ("deploy", "models"))


@pytest.fixture(autouse=True)
def _same_grain_in_any_order():
    lens.cache_clear()


@pytest.fixture
def parts(tmp_path):
    """Makes real parts, and ends them with the test."""
    with ExitStack() as stack:

        def make(kind, *arguments):
            return stack.enter_context(closing(kind(*(arguments or [tmp_path]))))

        yield make


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Two minutes of a camera that stands still, `pan` pixels from its first aim."""
    folder = tmp_path_factory.mktemp("clips")

    def clip(pan=0, size=SIZE, codec="libx264"):
        path = folder / f"{pan}-{size[0]}-{codec}.mp4"
        if not path.exists():
            encode((shot(pan, size=size) for _ in range(10)), folder / "short.mp4", size, 10, codec)
            rig.repeat(folder / "short.mp4", path, 120)
        return path

    return clip


@pytest.fixture
def camera(parts, clips):
    server = parts(rig.RtspServer)
    server.start(clips())
    return server


@pytest.fixture
def broker(parts):
    made = parts(rig.Broker)
    made.start()
    return made


@pytest.fixture
def subscriber(parts, broker):
    return parts(rig.Subscriber, Mqtt(port=broker.port))


@pytest.fixture
def daemon(parts, camera, broker):
    """Configured, and not yet started."""
    made = parts(rig.Daemon)
    source = {"url": camera.url, "frozen_after_s": None}  # the clips repeat their keyframes exactly
    made.configure(source=source, mqtt={"port": broker.port}, events={"lost_after_s": 1, "settle_s": 0.5})
    return made

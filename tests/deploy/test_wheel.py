"""The wheel as a stranger installs it: outside the checkout, with the newest dependencies that it allows."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from benchmarks import rig


def newest_python():
    """Of those on the PATH or under pyenv. The newest av needs a newer Python than the oldest allowed."""
    folders = [
        *map(Path, os.get_exec_path()),
        *Path(os.getenv("PYENV_ROOT", "~/.pyenv")).expanduser().glob("versions/*/bin"),
    ]
    found = (folder / f"python3.{minor}" for minor in range(14, 9, -1) for folder in folders)
    return next(
        each for each in found if each.exists() and not subprocess.run([each, "-V"], capture_output=True).returncode
    )


def test_the_wheel_takes_one_name_and_tracks_a_stream(daemon, camera, clips, subscriber, tmp_path, monkeypatch):
    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    call(sys.executable, "-m", "pip", "wheel", "--no-deps", rig.ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"framedrift"}
    call(newest_python(), "-m", "venv", "--without-pip", "fresh")
    call(sys.executable, "-m", "pip", "--python", "fresh/bin/python", "install", "--no-compile", wheel)
    call("fresh/bin/framedrift", "selftest")
    monkeypatch.setattr(rig, "FRAMEDRIFT", [str(tmp_path / "fresh/bin/framedrift")])
    answers_sha256 = int(call("fresh/bin/python", "-c", "import av; print(av.__version__)").split(".")[0]) >= 19
    camera.start(clips(), "--password", "p#ss w@rd", *["--sha256"] * answers_sha256)
    daemon.configure(source={"url": camera.url, "username": "viewer", "password": "p#ss w@rd"})
    daemon.start()
    assert subscriber.next("result", status="TRACKING")["H"]

"""The wheel as a stranger installs it: outside the checkout, with the newest dependencies that it allows."""

import subprocess
import sys
import zipfile

from benchmarks import rig

UV = sys.executable, "-m", "uv"  # the installer's test covers pip, which is slower


def test_the_wheel_takes_one_name_and_tracks_a_stream(daemon, camera, clips, subscriber, tmp_path, monkeypatch):
    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    call(*UV, "build", "--wheel", "--out-dir", ".", rig.ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"framedrift"}
    call(sys.executable, "-m", "venv", "--without-pip", "fresh")
    call(*UV, "pip", "install", "--python", "fresh", "--upgrade", wheel)
    call("fresh/bin/framedrift", "selftest")
    monkeypatch.setattr(rig, "FRAMEDRIFT", [str(tmp_path / "fresh/bin/framedrift")])
    answers_sha256 = int(call("fresh/bin/python", "-c", "import av; print(av.__version__)").split(".")[0]) >= 19
    camera.start(clips(), "--password", "p#ss w@rd", *["--sha256"] * answers_sha256)
    daemon.configure(source={"url": camera.url, "username": "viewer", "password": "p#ss w@rd"})
    daemon.start()
    assert subscriber.next("result", status="TRACKING")["H"]

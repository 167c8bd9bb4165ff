"""Checks that the framedrift command given as arguments answers as this one does."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.scenarios import render
from tests.commands import analyze
from tests.support import SIZE, error_px


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("knock", "night", "blind"):
            clip = Path(scratch) / f"{name}.mp4"
            render(name, clip, 0, SIZE, 30)
            done = subprocess.run([*sys.argv[1:], "analyze", clip], capture_output=True, text=True)
            assert done.returncode == 0 and "without the network" not in done.stderr, done.stderr
            pairs = list(zip(analyze(clip), map(json.loads, done.stdout.splitlines()), strict=True))
            assert all(
                (ours["status"], ours["reason"]) == (theirs["status"], theirs["reason"]) for ours, theirs in pairs
            )
            apart_px = max(error_px(ours["H"], theirs["H"]) for ours, theirs in pairs if ours["H"])
            print(f"{name}: the same statuses, and H at most {apart_px:.4f} px apart")
            assert apart_px < 0.05


if __name__ == "__main__":  # each forked command imports this again
    main()

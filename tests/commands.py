"""The command line, each call in a process of its own."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import FRAMEDRIFT
from framedrift.daemon.cli.main import main

_LIMIT_S = 300
_WARM = multiprocessing.get_context("forkserver")
_WARM.set_forkserver_preload([__name__, "numpy", "cv2", "av", "framedrift.daemon.camera"])


def _as_command(arguments, environment, folder):
    os.environ.clear()
    os.environ.update(environment)
    for stream, name in ((sys.stdout, "out"), (sys.stderr, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT), stream.fileno())
    sys.argv[1:] = arguments
    main()


def _forked(arguments):
    """From a process that has the libraries loaded, since loading them is most of a short command."""
    with tempfile.TemporaryDirectory() as folder:
        process = _WARM.Process(target=_as_command, args=(arguments, dict(os.environ), Path(folder)))
        process.start()
        process.join(_LIMIT_S)
        process.kill()
        output = (Path(folder, name).read_text() for name in ("out", "err"))
        return subprocess.CompletedProcess(arguments, process.exitcode, *output)


def run(*arguments, status=0, **options):
    """With any `options` of `subprocess.run`, the process starts from nothing, as a user's does."""
    words = [*map(str, arguments)]
    if options:
        done = subprocess.run([*FRAMEDRIFT, *words], capture_output=True, text=True, timeout=_LIMIT_S, **options)
    else:
        done = _forked(words)
    assert done.returncode == status, done.stderr
    return done


def refusal(*arguments):
    """The one line with which a command refuses."""
    lines = run(*arguments, status=2).stderr.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def analyze(*arguments):
    return [json.loads(line) for line in run("analyze", *arguments).stdout.splitlines()]

"""Timing a command. A virtual core's speed drifts by a third within a minute, so those that are compared take turns."""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import rig

CORES = sorted(os.sched_getaffinity(0))
_POLL_S = 0.02


def memory_mb(pid: int, field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


def stolen_s() -> float:
    """All the time for which a virtual machine's cores had work, and its host did not run them."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


class Command:
    """One of framedrift's, which runs only while it is told to. What it waits for meanwhile is not counted."""

    def __init__(self, *arguments: object, cores: int = 1, program: Sequence[str] = rig.FRAMEDRIFT) -> None:
        self._words = ["taskset", "-c", ",".join(map(str, CORES[-cores:])), *program, *map(str, arguments)]
        self._process: subprocess.Popen[bytes] | None = None
        self.ended, self.processor_s, self.wall_s, self.peak_mb = False, 0.0, 0.0, 0.0

    def _start(self) -> subprocess.Popen[bytes]:
        """It holds one end of a pipe, whose other end so tells the very moment that it has gone."""
        self._lifeline, held = os.pipe()
        nowhere = subprocess.DEVNULL
        self._process = subprocess.Popen(
            self._words, stdin=nowhere, stdout=nowhere, stderr=nowhere, pass_fds=[held], start_new_session=True
        )
        os.close(held)
        return self._process

    def _run(self, seconds: float) -> subprocess.Popen[bytes]:
        started_s, process = time.monotonic(), self._process or self._start()
        os.killpg(process.pid, signal.SIGCONT)
        self.ended = bool(select.select([self._lifeline], [], [], seconds)[0])
        if self.ended:
            os.close(self._lifeline)
            _, process.returncode, usage = os.wait4(process.pid, 0)
            self.processor_s = usage.ru_utime + usage.ru_stime
        else:  # the kernel's own peak includes what was forked
            self.peak_mb = memory_mb(process.pid, "VmHWM") or self.peak_mb
        self.wall_s += time.monotonic() - started_s
        if process.returncode:
            raise RuntimeError(f"{' '.join(self._words)} failed")
        return process

    def take_turn(self, seconds: float) -> bool:
        """False once it has ended."""
        if not self.ended:
            process = self._run(seconds)
            if not self.ended:
                os.killpg(process.pid, signal.SIGSTOP)
        return not self.ended

    def finished(self) -> Command:
        with closing(self):
            while not self.ended:
                self._run(_POLL_S)
        return self

    def close(self) -> None:
        if self._process and not self.ended:
            os.killpg(self._process.pid, signal.SIGKILL)
            os.close(self._lifeline)
            self._process.wait()


def in_turns(*turns: tuple[Command, float]) -> list[float]:
    """The wall time of each command, from turns of so many seconds."""
    with ExitStack() as stack:
        for command, _ in turns:
            stack.enter_context(closing(command))
        while sum(command.take_turn(seconds) for command, seconds in turns):
            pass
    return [command.wall_s for command, _ in turns]

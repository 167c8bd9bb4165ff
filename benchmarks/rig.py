"""Real parts on loopback, for the tests and the benchmarks: an RTSP server, Mosquitto, Prometheus and the daemon."""

from __future__ import annotations

import getpass
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import av
import yaml
from paho.mqtt.client import MQTTMessage
from prometheus_client.parser import text_string_to_metric_families

from framedrift.daemon.config.address import free_port
from framedrift.daemon.config.site import Mqtt
from framedrift.daemon.outputs.broker import client_for

T = TypeVar("T")
ROOT = Path(__file__).resolve().parent.parent
FRAMEDRIFT = [sys.executable, "-m", "framedrift"]


def tool(name: str) -> str:
    found = shutil.which(name, path=f"{ROOT}/.tools/usr/bin:{ROOT}/.tools/usr/sbin:{os.environ['PATH']}:/usr/sbin")
    if found is None:
        raise RuntimeError(f"{name} is missing; run `make tools`")
    return found


def spare_port() -> int:
    """Below the range that the kernel hands out, so that it stays free while its server is down."""
    return next(port for port in random.SystemRandom().sample(range(12000, 32000), 200) if free_port(port) == port)


def fetched(url: str) -> str:
    """The soak shares its process with the daemon, where a larger client would be counted as the daemon's memory."""
    with urlopen(url, timeout=10) as reply:
        return str(reply.read(), "utf-8")


def until(found: Callable[[], T | None], timeout_s: float = 40) -> T:
    """Poll until there is something."""
    deadline_s = time.monotonic() + timeout_s
    while time.monotonic() < deadline_s:
        with suppress(OSError):
            if value := found():
                return value
        time.sleep(0.05)
    raise TimeoutError(f"nothing after {timeout_s} s")


def repeat(clip: Path, longer: Path, times: int) -> Path:
    """The packets of a clip without B-frames, again and again, with time running on."""
    with av.open(str(clip)) as source, av.open(str(longer), "w") as target:
        stream = source.streams.video[0]
        copy, length = target.add_stream_from_template(stream, opaque=True), stream.duration or 0
        for round_ in range(times):
            source.seek(0)
            for packet in source.demux(stream):
                if packet.pts is not None:
                    packet.pts = packet.dts = packet.pts + round_ * length
                    packet.stream = copy
                    target.mux(packet)
    return longer


class Part:
    """A process that can be started, frozen, killed and started again."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, spare_port()
        self.process: subprocess.Popen[bytes] | None = None
        self._log = folder / f"{type(self).__name__}-{self.port}.log"

    def _spawn(self, command: list[str], listens: bool = True, **environment: str) -> None:
        self.kill()
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)
        if listens:
            until(lambda: socket.create_connection(("127.0.0.1", self.port), 1).close() is None)  # type: ignore[func-returns-value]

    @property
    def log(self) -> str:
        return self._log.read_text()

    def send(self, number: int) -> None:
        assert self.process
        self.process.send_signal(number)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self) -> None:
        self.kill()


class RtspServer(Part):
    @property
    def url(self) -> str:
        return f"rtsp://127.0.0.1:{self.port}/live"

    def start(self, clip: Path, *options: str) -> None:
        self._spawn(["/usr/bin/python3", str(ROOT / "benchmarks/rtsp_server.py"), str(clip), str(self.port), *options])


class Broker(Part):
    def start(self, settings: str = "allow_anonymous true") -> None:
        path = self.folder / f"mosquitto-{self.port}.conf"
        path.write_text(
            f"user {getpass.getuser()}\npersistence true\npersistence_location {self.folder}/\n"
            f"listener {self.port} 127.0.0.1\n{settings}\n"
        )
        self._spawn([tool("mosquitto"), "-c", str(path)])

    def stop(self) -> None:
        """Cleanly, so that it keeps retained messages and sessions."""
        self.send(signal.SIGTERM)
        assert self.process
        self.process.wait()


class Subscriber:
    """Keeps all that it hears, by the topic's last word. Its session outlives the broker's restarts."""

    def __init__(self, options: Mqtt, topics: str = "#") -> None:
        self.heard: dict[str, list[Any]] = {
            name: [] for name in ("result", "history", "state", "event", "availability", "config")
        }
        self.client, subscribed = client_for(options, options.secret(), f"test-{spare_port()}", clean_session=False), []
        self.client.on_message = self._hear
        self.client.on_connect = lambda client, *_: client.subscribe(topics, 1)
        self.client.on_subscribe = lambda *_: subscribed.append(True)
        self.client.connect(options.host, options.broker_port)
        self.client.loop_start()
        until(lambda: subscribed)

    def _hear(self, _client: object, _data: object, message: MQTTMessage) -> None:
        text = message.payload.decode()
        self.heard.setdefault(message.topic.rpartition("/")[2], []).append(
            json.loads(text) if text.startswith("{") else text
        )

    def next(self, topic: str, timeout_s: float = 40, since: int | None = None, **fields: object) -> Any:
        """The first message from now on, or `since` that many, whose fields are as given."""
        start = len(self.heard[topic]) if since is None else since
        return until(
            lambda: next(
                (
                    each
                    for each in self.heard[topic][start:]
                    if all(each[name] == value for name, value in fields.items())
                ),
                None,
            ),
            timeout_s,
        )

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()


class Daemon(Part):
    """`framedrift run`, with its metrics on `port`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.web_port = spare_port()
        self.site_file = folder / f"site-{self.port}.yaml"
        self.state = folder / f"state-{self.port}"
        self.page = f"http://127.0.0.1:{self.web_port}"
        self.site: dict[str, Any] = {
            "site": "farm", "camera": "one", "state_dir": str(self.state), "mqtt": None,
            "metrics": {"listen": f"127.0.0.1:{self.port}"}, "web": {"listen": f"127.0.0.1:{self.web_port}"},
        }  # fmt: skip

    def configure(self, **keys: Any) -> None:
        self.site |= keys
        self.site_file.write_text(yaml.safe_dump(self.site))

    def start(self, **environment: str) -> None:
        self._spawn([*FRAMEDRIFT, "run", str(self.site_file)], True, **environment)

    def scrape(self) -> str:
        return fetched(f"http://127.0.0.1:{self.port}/metrics")

    def metric(self, name: str, **labels: str) -> float | None:
        """The sum of the matching series; None if there is none."""
        samples = (sample for family in text_string_to_metric_families(self.scrape()) for sample in family.samples)
        values = [
            each.value
            for each in samples
            if each.name in (name, f"framedrift_{name}") and labels.items() <= each.labels.items()
        ]
        return sum(values) if values else None

    def result(self) -> dict[str, Any]:
        return json.loads(fetched(f"{self.page}/status.json"))["result"] or {}

    def tracking(self) -> dict[str, Any]:
        return until(lambda: result if (result := self.result()).get("H") else None)


class Prometheus(Part):
    def start(self, config: dict[str, Any], *options: str) -> None:
        path = self.folder / f"prometheus-{self.port}.yml"
        path.write_text(yaml.safe_dump(config))
        storage = f"--storage.{'agent' if 'remote_write' in config else 'tsdb'}.path={self.folder}/series-{self.port}"
        self._spawn(
            [
                tool("prometheus"),
                f"--config.file={path}",
                f"--web.listen-address=127.0.0.1:{self.port}",
                storage,
                *options,
            ]
        )

    def query(self, expression: str, at_s: float | None = None) -> list[dict[str, Any]]:
        form = urlencode({"query": expression} | ({} if at_s is None else {"time": at_s}))
        try:
            return list(json.loads(fetched(f"http://127.0.0.1:{self.port}/api/v1/query?{form}"))["data"]["result"])
        except HTTPError as error:
            with error:
                if error.code == 400:
                    raise ValueError(error.read().decode()) from None
                raise

"""`framedrift demo`: the real daemon, a simulated camera, and a broker in this process."""

from __future__ import annotations

import asyncio
import json
import logging
import signal
import sys
import tempfile
import threading
import warnings
from collections import deque
from contextlib import ExitStack
from typing import Any

import numpy as np
from paho.mqtt.client import MQTTMessage
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from framedrift.daemon.config.address import free_port
from framedrift.daemon.config.site import Mqtt, Site
from framedrift.daemon.outputs.broker import client_for
from framedrift.daemon.service import Service
from framedrift.daemon.simulator.story import Story
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.geometry.homography import lengths
from framedrift.estimators.geometry.warp import Warp

_COLOURS = {"TRACKING": "green", "DEGRADED": "yellow", "TRACK_LOST": "red"}
_PLACES = np.array([[x, y] for x in (0.1, 0.5, 0.9) for y in (0.1, 0.5, 0.9)])
"""Where the true error is taken, as shares of the picture."""
_HEADING = f"{'time':>6}  {'status':19} {'drift':>8} {'bound':>8} {'true error':>10}  on the farm"


def _start_broker(port: int) -> None:
    try:
        from amqtt.broker import Broker
    except ImportError:
        raise UserError(
            'the demo needs its broker: install with the `demo` extra, as in pip install ".[demo]"'
        ) from None
    warnings.filterwarnings("ignore", module="amqtt")
    for noisy in ("amqtt", "transitions", "asyncio"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    listeners = {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}}
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}

    async def start() -> None:
        await Broker({"listeners": listeners, "plugins": plugins}).start()

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="broker", daemon=True).start()
    asyncio.run_coroutine_threadsafe(start(), loop).result(30)


class Viewer:
    """An ordinary subscriber, so that what it shows has really been through the broker."""

    def __init__(self, story: Story, console: Console, live: Live | None) -> None:
        self._story, self._console, self._live = story, console, live
        self._shown: tuple[int, str] | None = None
        self._events: deque[Text] = deque(maxlen=6)

    def hear(self, _client: object, _data: object, message: MQTTMessage) -> None:
        payload = json.loads(message.payload)
        if message.topic.endswith("/event"):
            line = Text(
                f"        event {payload['event']} "
                + ", ".join(f"{name} {value}" for name, value in payload["detail"].items()),
                "cyan",
            )
            self._events.append(line)
            if not self._live:
                self._console.print(line)
        elif self._live:
            self._live.update(Group(Text(_HEADING, "bold"), self._row(payload), Text(), *self._events))
        elif (int(payload["pts"]), payload["status"]) != self._shown:
            self._shown = int(payload["pts"]), payload["status"]
            self._console.print(self._row(payload))

    def _row(self, result: dict[str, Any]) -> Text:
        chapter, truth = self._story.truths[result["pts"]]
        figures = f"{'-':>8} {'-':>8} {'-':>10}"
        if result["H"]:
            points = np.array(result["size"]) * _PLACES
            error_px = lengths(
                Warp.from_result(result).to_reference(points) - self._story.camera.at_rest(truth, points)
            )
            figures = (
                f"{result['drift']['max_px']:5.1f} px {result['warp']['error_px']:5.2f} px {error_px.mean():7.2f} px"
            )
        status = f"{result['status']} {result['reason'] or ''}"
        return Text.assemble(
            f"{result['pts']:5.1f}s  ", (f"{status:19}", _COLOURS[result["status"]]), f" {figures}  {chapter}"
        )


def demo(seconds: float | None, seed: int) -> None:
    broker_port, metrics, page = free_port(), f"127.0.0.1:{free_port(9742)}", f"127.0.0.1:{free_port(9743)}"
    _start_broker(broker_port)
    story, console = Story(seed), Console(soft_wrap=True, highlight=False, markup=False)
    console.print(f"Page     http://{page}/\nMetrics  http://{metrics}/metrics")
    console.print(f"MQTT     127.0.0.1:{broker_port}, topics framedrift/demo/field-1/#\nCtrl-C stops it.\n")
    with ExitStack() as stack:
        site = Site.model_validate(
            {
                "site": "demo", "camera": "field-1", "source": {"url": "simulated"},
                "state_dir": stack.enter_context(tempfile.TemporaryDirectory(prefix="framedrift-demo-")),
                "mqtt": {"port": broker_port, "version": 3}, "metrics": {"listen": metrics}, "web": {"listen": page},
                "events": {"lost_after_s": 2}, "history": {"interval_s": 0.5},
                "zones": {"polygons": {"row-3": [[560, 430], [720, 430], [860, 660], [420, 660]]}},
            }
        )  # fmt: skip
        live = stack.enter_context(Live(console=console, refresh_per_second=5)) if sys.stdout.isatty() else None
        if not live:
            console.print(_HEADING)
        subscriber = client_for(Mqtt(), None)
        subscriber.on_message = Viewer(story, console, live).hear
        subscriber.connect("127.0.0.1", broker_port)
        subscriber.subscribe([(f"framedrift/demo/field-1/{topic}", 0) for topic in ("result", "event")])
        subscriber.loop_start()
        stack.callback(subscriber.loop_stop)
        service = Service(lambda: site, story)
        signal.signal(signal.SIGALRM, service.stop)
        signal.setitimer(signal.ITIMER_REAL, seconds or 0)
        service.run(site)

"""Publishing to MQTT. Only the work loop publishes; the network thread just leaves notes for it."""

from __future__ import annotations

import hashlib
import json
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from itertools import islice
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo, MQTTv5, MQTTv311

from framedrift.daemon.config import site
from framedrift.daemon.outputs import broker, home_assistant
from framedrift.daemon.outputs.output import Output, StateReader
from framedrift.daemon.results import Result, to_json
from framedrift.daemon.state.history import History
from framedrift.daemon.system.clock import iso
from framedrift.daemon.system.logs import log
from framedrift.estimators.geometry.homography import corners_px, distance

STATE_INTERVAL_S = 3.0
_KEEPALIVE_S = 15
_STALL_S = 5.0
_GIVE_UP_S = 60.0
_RETAINED_WAIT_S = 0.5
_MAX_UNSENT = 100
_WINDOW = 20
_GOODBYE_S = 1.0
_RETRY_S, _RETRY_DENIED_S = 1.0, 10.0


def topic_root(options: site.Mqtt, names: site.Site) -> str:
    return f"{options.prefix}/{names.site}/{names.camera}"


def _gone(message: MQTTMessageInfo) -> bool:
    """Written to the socket or, at QoS 1, acknowledged."""
    return message.rc == 0 and message.is_published()


class MqttPublisher(Output):
    def __init__(
        self, options: site.Mqtt, camera: StateReader, remembers: Callable[[str | None], bool], history: History
    ) -> None:
        """`remembers` hears the reference that the broker has retained, and says if that voids what is owed."""
        self._options, self._camera, self._history = options, camera, history
        self._remembers = remembers
        self._root = topic_root(options, camera().site)
        self._state_interval_s = STATE_INTERVAL_S if options.results == "all" else options.heartbeat_s
        self._password, self._terms = options.secret(), broker.Terms(options)
        self.problem: broker.Problem | None = None
        self._published: Result | None = None
        self._measured_at_s = -math.inf
        self.states_sent = self.states_acknowledged = self.dropped = 0
        self._connect()

    def _connect(self) -> None:
        """A new client, since an old one would replay its stale queue. Its fixed id makes the broker drop the old."""
        self._subscribed_at_s, self._summaries = math.inf, home_assistant.Summaries()
        self._remembered: str | None = None
        self._unsent: deque[MQTTMessageInfo] = deque()
        self._in_flight: deque[tuple[int, MQTTMessageInfo]] = deque()
        self._state: MQTTMessageInfo | None = None
        self._awaited: MQTTMessageInfo | None = None
        self._state_at_s = -math.inf
        self._state_of: tuple[Any, ...] | None = None
        self._announce = self._accepted = self._broken = self._open = False
        self._answered_at_s, self._retry_at_s, self._resend_at_s = time.monotonic(), math.inf, -math.inf
        self._asked_at_s = math.inf
        self._denied: set[int] = set()
        self._refused = self._state_denied = False
        name = f"fd{hashlib.sha256(self._root.encode()).hexdigest()[:20]}"
        self._client = client = self._terms.client(self._password, name, (f"{self._root}/availability", "offline"))
        client.on_socket_open = self._on_socket_open
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_subscribe, client.on_message = self._on_subscribe, self._on_message
        client.on_connect_fail = lambda *_: self._note(self._terms.failed(sys.exc_info()[1]))
        client.max_queued_messages_set(2 * _MAX_UNSENT)
        keepalive_s = (
            _KEEPALIVE_S
            if self._options.results == "all"
            else max(_KEEPALIVE_S, min(600, round(self._options.heartbeat_s)))
        )
        client.connect_async(self._options.host, self._options.broker_port, keepalive_s)
        client.loop_start()

    def reloaded(self) -> None:
        if (password := self._options.secret()) != self._password:
            log.info("the broker's password has changed; connecting again")
            self._password = password
            self._drop_connection()
            self._connect()

    def _note(self, problem: broker.Problem | None) -> None:
        if problem and problem != self.problem:
            log.warning("%s", problem.words)
        self.problem = problem

    def _on_socket_open(self, client: Client, *_: object) -> None:
        self._asked_at_s = time.monotonic() if client is self._client else self._asked_at_s

    def _on_publish(self, client: Client, _data: object, mid: int, reason: Any, _properties: object) -> None:
        if reason.is_failure and client is self._client:
            self._denied.add(mid)
            self._note(broker.denied(self._root))

    def _was_denied(self, message: MQTTMessageInfo) -> bool:
        denied = message.mid in self._denied
        self._denied.discard(message.mid)
        return denied

    def _on_connect(self, client: Client, _data: object, _flags: object, reason: Any, properties: object) -> None:
        if client is not self._client:
            return
        self._asked_at_s = math.inf
        problem, self._refused = self._terms.answered(reason, properties), reason.is_failure
        self._note(problem or (None if self._terms.retains else broker.NO_RETAIN))
        if reason.is_failure:
            self._retry_at_s = math.inf if problem else time.monotonic()
        else:
            self._accepted, self._retry_at_s = True, math.inf
            topics = [f"{self._root}/state"] + [home_assistant.BIRTH_TOPIC] * self._options.home_assistant
            client.subscribe([(topic, 0) for topic in topics])

    def _on_subscribe(self, client: Client, *_: object) -> None:
        if client is self._client:
            self._subscribed_at_s = time.monotonic()

    def _on_message(self, _client: Client, _data: object, message: MQTTMessage) -> None:
        if message.topic == home_assistant.BIRTH_TOPIC:
            self._announce |= message.payload == b"online"
        elif message.retain:
            with suppress(ValueError, TypeError, KeyError):
                remembered = json.loads(message.payload)["reference_id"]
                self._remembered = remembered if isinstance(remembered, str) else None

    def _on_disconnect(self, client: Client, *_: object) -> None:
        self._asked_at_s = math.inf
        if client is self._client and self._accepted:
            self._broken, self._terms = True, broker.Terms(self._options)
        elif client is self._client and not self._refused and self._retry_at_s == math.inf:
            self._note(self._terms.hung_up())
            self._retry_at_s = time.monotonic() + _RETRY_S

    @property
    def live(self) -> bool:
        """Connected, and the broker is answering."""
        stalled = self._state is not None and time.monotonic() - self._state_at_s > _STALL_S
        return self._open and not (self._broken or stalled or self._state_denied)

    def _publish(self, topic: str, payload: str, qos: int = 1, retain: bool = False) -> MQTTMessageInfo:
        return self._send(f"{self._root}/{topic}", payload, qos, retain)

    def _send(self, topic: str, payload: str, qos: int, retain: bool) -> MQTTMessageInfo:
        """It listens for denials only while an answer is awaited: to call back costs paho as much as to send."""
        if qos:
            self._client.on_publish = self._on_publish
        elif self._awaited is not None and _gone(self._awaited):
            self._client.on_publish = self._awaited = None
        message = self._client.publish(topic, payload, qos, retain and self._terms.retains)
        self._awaited = message if qos else self._awaited
        return message

    def result(self, result: Result) -> None:
        if (
            not result.frame.arrived
            or result.frame.late
            or (self._options.results == "changes" and not self._differs(result))
        ):
            return
        while self._unsent and (self._unsent[0].rc or self._unsent[0].is_published()):
            self._unsent.popleft()
        if self.live and len(self._unsent) < _MAX_UNSENT:
            self._published = result.without_picture()
            self._measured_at_s = result.frame.clock_s if result.fields["zone_stats"] else self._measured_at_s
            self._unsent.append(self._publish("result", result.json, qos=int(result.frame.encoded is not None)))
        else:
            self.dropped += 1

    def _differs(self, result: Result) -> bool:
        last = self._published
        if last is None or _gist(last) != _gist(result) or last.estimate.flags != result.estimate.flags:
            return True
        overdue = result.frame.clock_s - self._measured_at_s >= result.site.zones.stats_interval_s
        if result.fields["zone_stats"] and (overdue or result.frame.file):
            return True
        before, now = last.estimate.H, result.estimate.H
        size, least_px = result.estimate.size, self._options.change_px
        if before is not None and now is not None and size and distance(before, now, corners_px(size)) > least_px:
            return True
        return result.frame.clock_s - last.frame.clock_s >= self._options.heartbeat_s

    def tick(self) -> None:
        now_s = time.monotonic()
        self._answered_at_s = now_s if self.live else self._answered_at_s
        if now_s - self._asked_at_s > _STALL_S and self._terms.version == MQTTv5:  # some older brokers never answer it
            self._terms.version, self._retry_at_s = MQTTv311, now_s
        given_up = now_s - self._answered_at_s > _GIVE_UP_S  # which also replaces a dead network thread
        if self._broken or given_up or now_s >= self._retry_at_s:
            if self._open:
                log.warning("the connection to the broker is lost; connecting again")
            self._drop_connection()
            self._connect()
        if not self._open and not self._greet():
            return
        if self._announce:
            self._announce = False
            self._send(*home_assistant.discovery(self._camera().site, self._root), 1, retain=True)
        if self._options.home_assistant and (summary := self._summaries.due(self._camera(), now_s)):
            self._publish("summary", summary, retain=True)
        self._send_state()
        self._send_backlog()

    def _greet(self) -> bool:
        """Once subscribed, and once any retained state has had time to arrive."""
        epoch = self._camera().epoch
        if time.monotonic() - self._subscribed_at_s < (0 if epoch and epoch.vouched else _RETAINED_WAIT_S):
            return False
        self._client.unsubscribe(f"{self._root}/state")
        self._open, self._announce = True, self._options.home_assistant
        self._publish("availability", "online", retain=True)
        log.info("connected to the broker at %s:%d", self._options.host, self._options.broker_port)
        if self._remembers(self._remembered):
            self._history.forgive()
        return True

    def _send_state(self, last: bool = False) -> None:
        """One at a time, so that a slow link carries the newest."""
        if self._state is not None and _gone(self._state):
            was, self._state_denied, self._state = self._state_denied, self._was_denied(self._state), None
            if not self._state_denied:
                self.states_acknowledged, self.problem = self.states_sent, None if was else self.problem
        now_s, result = time.monotonic(), self._camera().latest
        if result is None or (self._state is not None and not last):
            return
        if _gist(result) != self._state_of or now_s - self._state_at_s >= self._state_interval_s:
            valid_until = iso(datetime.now(timezone.utc) + timedelta(seconds=3 * self._state_interval_s))
            fields = result.fields | {"valid_until": valid_until}
            if result.epoch is None:  # or a restart before the first good frame would forget it
                fields["reference_id"] = self._remembered
            self._state, self._state_at_s = self._publish("state", to_json(fields), retain=True), now_s
            self._state_of, self.states_sent = _gist(result), self.states_sent + 1

    def _send_backlog(self) -> None:
        while self._in_flight and _gone(self._in_flight[0][1]):
            id_, message = self._in_flight.popleft()
            if self._was_denied(message):
                self._in_flight.clear()
                self._denied.intersection_update([self._state.mid] if self._state else [])
                self._resend_at_s = time.monotonic() + _RETRY_DENIED_S
            else:
                self._history.delivered(id_)
        if self._history.waiting and time.monotonic() >= self._resend_at_s and len(self._in_flight) < _WINDOW:
            sent_id = self._in_flight[-1][0] if self._in_flight else 0
            for entry in islice(self._history.waiting, _WINDOW):
                if entry.id > sent_id and len(self._in_flight) < _WINDOW:
                    topic = "event" if entry.kind == "event" else "history"
                    self._in_flight.append((entry.id, self._publish(topic, entry.payload)))

    def _drop_connection(self) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        # `loop_stop` waits for acknowledgements that may never come.
        threading.Thread(target=self._client.loop_stop, name="mqtt-stop", daemon=True).start()

    def close(self) -> None:
        """Without an acknowledged goodbye it leaves without a word, which makes the broker publish the will."""
        if self._open and not self._broken:
            self._send_state(last=True)
            goodbye = self._publish("availability", "offline", retain=True)
            with suppress(RuntimeError, ValueError):
                goodbye.wait_for_publish(_GOODBYE_S)
            self._send_state()
            self._send_backlog()
            if _gone(goodbye):
                self._drop_connection()


def _gist(result: Result) -> tuple[Any, ...]:
    return result.fields["status"], result.fields["reason"], result.fields["reference_id"]

"""Proves the way through the broker by one message, on a topic that the daemon does not use."""

from __future__ import annotations

import secrets
import time
from typing import Any

from paho.mqtt.client import Client

from framedrift.daemon.config.site import Mqtt
from framedrift.daemon.outputs import broker
from framedrift.daemon.system.errors import UserError

_PATIENCE_S = 3.0


def _wait(client: Client, heard: list[Any]) -> Any:
    until_s = time.monotonic() + _PATIENCE_S
    while not heard and time.monotonic() < until_s and not client.loop(0.1):
        pass
    return heard[0] if heard else None


def _connected(options: Mqtt, terms: broker.Terms, topic: str) -> Client | broker.Problem | None:
    answers: list[Any] = []
    client = terms.client(options.secret(), "", (topic, ""))
    client.on_connect = lambda _client, _data, _flags, *answer: answers.append(answer)
    try:
        client.connect(options.host, options.broker_port, keepalive=10)
    except (OSError, UnicodeError) as error:
        raise UserError(terms.failed(error).words) from None
    if (answer := _wait(client, answers)) is None:
        return terms.hung_up()
    if problem := terms.answered(*answer):
        raise UserError(problem.words)
    return None if answer[0].is_failure else client


def round_trip(options: Mqtt, root: str) -> str:
    terms, topic, token = broker.Terms(options), f"{root}/check", secrets.token_hex(8)
    client = _connected(options, terms, topic)
    client = client if isinstance(client, Client) else _connected(options, terms, topic)
    if not isinstance(client, Client):
        raise UserError((client or terms.failed(None)).words)
    echoes: list[Any] = []
    client.on_message = lambda _client, _data, message: echoes.extend([message] * (message.payload == token.encode()))
    client.subscribe(topic)
    client.publish(topic, token, qos=1)
    echo = _wait(client, echoes)
    client.disconnect()
    if echo is None:
        raise UserError(broker.denied(root).words)
    found = f"{options.host}:{options.broker_port}{', with TLS' * options.encrypted}, and a message came back"
    return found if terms.retains else f"{found}; but {broker.NO_RETAIN.words}"

"""A connection to the broker, as the site file describes it, and what is wrong when there is none."""

from __future__ import annotations

import socket
import ssl
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

from framedrift.daemon.config import site
from framedrift.daemon.system import tls
from framedrift.daemon.system.errors import UserError, cause

CAUSES = ("unreachable", "untrusted", "client_certificate", "tls_port", "login", "denied", "no_retain")
_PROBE_S = 1.0


class Problem(NamedTuple):
    cause: str
    words: str


NO_RETAIN = Problem(
    "no_retain",
    "the broker keeps no retained messages: a new subscriber waits for the next state, and a lost state folder "
    "cannot be noticed",
)


def _context(options: site.Mqtt) -> ssl.SSLContext:
    context = tls.context(options.ca_file, "mqtt.ca_file")
    if options.cert_file:
        try:
            context.load_cert_chain(options.cert_file, options.key_file, password="")
        except OSError as error:
            raise UserError(f"cannot use mqtt.cert_file and key_file: {cause(error)}") from None
    return context


def client_for(options: site.Mqtt, password: str | None, client_id: str = "", **settings: Any) -> Client:
    client = Client(CallbackAPIVersion.VERSION2, client_id, **settings)
    client.suppress_exceptions = True  # one that escaped a callback would end the network thread unseen
    client.connect_timeout = 3
    client.reconnect_delay_set(1, 5)
    if options.username:
        client.username_pw_set(options.username, password)
    if options.encrypted:
        client.tls_set_context(_context(options))
    return client


class Terms:
    """What this broker accepts. MQTT 5 comes first, since only it tells of a denied message or of no retention."""

    def __init__(self, options: site.Mqtt) -> None:
        self._options, self.version, self.retains = options, MQTTv5 if options.version == 5 else MQTTv311, True
        self._where = f"the broker at {options.host}:{options.broker_port}"

    def client(self, password: str | None, client_id: str, will: tuple[str, str]) -> Client:
        client = client_for(self._options, password, client_id, protocol=self.version)
        client.will_set(*will, qos=1, retain=self.retains)
        return client

    def answered(self, reason: Any, properties: object) -> Problem | None:
        """Take a CONNACK. If it is a refusal and there is no problem, the terms have changed: try again."""
        if reason == "Retain not supported" or not getattr(properties, "RetainAvailable", 1):
            self.retains = False
        elif reason == "Unsupported protocol version":
            self.version = MQTTv311
        elif reason.is_failure:
            return Problem(
                "login", f"the broker refuses the connection: {reason}; check mqtt.username and the password"
            )
        return None

    def hung_up(self) -> Problem:
        """Find out why the broker closed the connection unanswered. The next try is in the other version."""
        options, self.version = self._options, MQTTv311 if self.version == MQTTv5 else MQTTv5
        try:
            plain = socket.create_connection((options.host, options.broker_port), _PROBE_S)
            with plain, _context(options).wrap_socket(plain, server_hostname=options.host) as link:
                if options.encrypted:
                    link.recv(1)  # TLS 1.3 objects to a client's certificate only after the handshake
        except OSError as error:
            if options.encrypted and isinstance(error, ssl.SSLError):
                return self.failed(error)
            if not isinstance(error, ssl.SSLCertVerificationError):
                return Problem("unreachable", f"{self._where} closes the connection unanswered; is it an MQTT broker?")
        if options.encrypted:
            return self.failed(None)
        return Problem("tls_port", f"{self._where} speaks TLS on that port; set mqtt.ca_file, or `tls: true`")

    def failed(self, error: BaseException | None) -> Problem:
        if isinstance(error, ssl.SSLCertVerificationError):
            why = f"the certificate of {self._where} is not trusted ({error.verify_message})"
            return Problem("untrusted", f"{why}; check mqtt.host and mqtt.ca_file")
        if isinstance(error, ssl.SSLError) and any(
            word in str(error) for word in ("CERTIFICATE", "_CA", "HANDSHAKE_F")
        ):
            words = f"{self._where} wants a client certificate that it trusts; set mqtt.cert_file and key_file"
            return Problem("client_certificate", words)
        hint = "; TLS is on, so if the broker has none, set `tls: false`" if self._options.encrypted else ""
        return Problem("unreachable", f"cannot reach {self._where}: {cause(error) if error else 'no answer'}{hint}")


def denied(root: str) -> Problem:
    return Problem("denied", f"the broker's ACL denies messages; give this user `topic readwrite {root}/#`")

"""A connection to the broker, as the site file describes it."""

from __future__ import annotations

import ssl

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from framedrift.daemon.config import site
from framedrift.daemon.system.errors import UserError, cause


def client_for(options: site.Mqtt, password: str | None, client_id: str = "", clean_session: bool = True) -> Client:
    client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session)
    client.suppress_exceptions = True  # one that escaped a callback would end the network thread unseen
    client.connect_timeout = 3
    client.reconnect_delay_set(1, 5)
    if options.username:
        client.username_pw_set(options.username, password)
    if options.encrypted:
        try:
            client.tls_set_context(ssl.create_default_context(cafile=options.ca_file))
        except OSError as error:
            raise UserError(f"cannot use mqtt.ca_file {options.ca_file}: {cause(error)}") from None
    return client


def explain(error: BaseException | None, options: site.Mqtt) -> str:
    """Why a connection failed, and what to do."""
    where = f"the broker at {options.host}:{options.broker_port}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the certificate of {where} is not trusted ({error.verify_message}); check mqtt.host and mqtt.ca_file"
    hint = "; TLS is on, so if the broker has none, set `tls: false`" if options.encrypted else ""
    return f"cannot reach {where}: {cause(error) if error else 'no answer'}{hint}"

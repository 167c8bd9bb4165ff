"""Verified TLS, for cameras and brokers."""

from __future__ import annotations

import hashlib
import select
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from framedrift.daemon.system.errors import UserError, cause


def context(ca_file: Path | None, key: str) -> ssl.SSLContext:
    try:
        made = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise UserError(f"cannot use {key} {ca_file}: {cause(error)}") from None
    # Python 3.13's strictness refuses a CA that is made as Mosquitto's manual says.
    made.verify_flags = made.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return made


def fingerprint(pem: str) -> str:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()


def pinned(ca_file: Path | None, place: tuple[str, int], timeout_s: float) -> str | None:
    """The fingerprint of a server's certificate, if the file holds that very one. Then its name and dates are moot."""
    if ca_file is None:
        return None
    context(ca_file, "source.ca_file")
    shown = ssl.get_server_certificate(place, timeout=timeout_s)
    return fingerprint(shown) if "".join(shown.split()) in "".join(ca_file.read_text("latin-1").split()) else None


def connect(place: tuple[str, int], ca_file: Path | None, timeout_s: float) -> ssl.SSLSocket:
    pin, trust = pinned(ca_file, place, timeout_s), context(ca_file, "source.ca_file")
    if pin:
        trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
    link = trust.wrap_socket(socket.create_connection(place, timeout_s), server_hostname=place[0])
    if pin and hashlib.sha256(link.getpeercert(binary_form=True) or b"").hexdigest() != pin:
        link.close()
        raise ssl.SSLCertVerificationError("the certificate has changed")
    return link


@contextmanager
def tunnel(far: ssl.SSLSocket) -> Iterator[int]:
    """A loopback port whose first caller is joined to `far`. FFmpeg verifies no `rtsps` certificate before av 19."""

    def carry() -> None:
        with suppress(OSError, ValueError), door.accept()[0] as near:
            door.close()
            far.setblocking(False)
            while True:
                for source in [far] if far.pending() else select.select([near, far], [], [])[0]:
                    with suppress(ssl.SSLWantReadError):
                        if not (data := source.recv(1 << 16)):
                            return
                        (near if source is far else far).sendall(data)

    with far, socket.create_server(("127.0.0.1", 0)) as door:
        door.settimeout(30)
        threading.Thread(target=carry, name="tunnel", daemon=True).start()
        yield door.getsockname()[1]

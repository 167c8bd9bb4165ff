"""Logging: to the journal under systemd, else to standard error, with passwords taken out at the sink."""

from __future__ import annotations

import logging
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import quote

log = logging.getLogger("framedrift")
_ADDRESS = re.compile(r"\b([a-z]+://)(?:\S*@)?([^\s/?'\"]+)[^\s'\"]*", re.IGNORECASE)
PASSWORD_FIELD = re.compile(r"(?:pass\w*|pwd|psw|token|key|auth)=([^\s&_/]+)", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=\w:)(?!//)\S+(?=@[\w\[])")
_REPEAT_AFTER_S = 600
_secrets: set[str] = set()


def keep_secret(secret: str) -> None:
    """Remove this text from all later messages. One or two characters would only garble them."""
    if len(secret) > 2:
        _secrets.update((secret, quote(secret, safe="")))


def redact(text: str) -> str:
    """Addresses keep only their host, since cameras take passwords in the path and the query too."""
    text = _LOGIN.sub("***", _ADDRESS.sub(r"\1\2", text))
    text = re.sub(rf"(?={PASSWORD_FIELD.pattern})(\w+=)[^\s&]+", r"\2***", text, flags=re.IGNORECASE)
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


class _Sink(logging.Filter):
    """Redacts each record, and folds a complaint that repeats into a count."""

    def __init__(self) -> None:
        super().__init__()
        self._recent: dict[str, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        message = redact(logging.Formatter().format(record))
        if record.levelno >= logging.WARNING:
            now = time.monotonic()
            said_at, folded = self._recent.pop(message, (now - _REPEAT_AFTER_S, 0))
            if now - said_at < _REPEAT_AFTER_S:
                self._recent[message] = said_at, folded + 1
                return False
            self._recent = dict([*self._recent.items(), (message, (now, 0))][-100:])
            message += f" (and {folded} times since it was last said)" if folded else ""
        record.msg, record.args, record.exc_info, record.exc_text = message, None, None, None
        return True


def start(level: int = logging.INFO, **fields: str) -> None:
    """`fields` go with every journal entry."""
    handler: logging.Handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    if _stderr_is_journal() and find_spec("systemd"):
        from systemd.journal import JournalHandler

        handler = JournalHandler(SYSLOG_IDENTIFIER="framedrift", **fields)
    handler.addFilter(_Sink())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(level)
    sys.excepthook = lambda *failure: log.critical("unexpected failure", exc_info=failure)
    threading.excepthook = lambda failure: log.critical("unexpected failure", exc_info=failure.exc_value)


@contextmanager
def silenced() -> Iterator[None]:
    """For a trial run of what will be done again."""
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = False


def _stderr_is_journal() -> bool:
    status = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"

"""Spreading an archive's work over the cores, in a way that changes no result. The daemon keeps to one."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from itertools import chain, islice, repeat
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")
_LEAD_FRAMES = 8
_MOST_WORKERS = 4
"""Each holds a picture in memory, and more would only wait for the tracker."""


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def mapped(
    work: Callable[[A], B], items: Iterable[A], *, in_turn: bool = False, lead: int = 2
) -> Generator[B, None, None]:
    """`map`, worked out a little ahead by the other cores. Work that must be done `in_turn` has one of them.

    The caller joins in any other work whenever it would wait. One more worker would take its core when it is busy, too.
    """
    if _cores() == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(workers := 1 if in_turn else min(_cores() - 1, _MOST_WORKERS)) as pool:
        offers = ((pool.submit(job), job) for job in (cache(partial(work, item)) for item in items))
        waiting = deque(islice(offers, workers + lead))
        while waiting:
            waiting.extend(islice(offers, 1))
            for future, job in () if in_turn else waiting:
                if not waiting[0][0].done() and future.cancel():
                    job()
            future, job = waiting.popleft()
            yield job() if future.cancelled() else future.result()


def ahead(items: Iterator[A]) -> Iterator[A]:
    """The same items, none of them false, drawn a little ahead: by a spare core, or else in runs that suit a cache."""
    if _cores() == 1:
        yield from chain.from_iterable(iter(lambda: list(islice(items, _LEAD_FRAMES)), []))
        return
    with closing(mapped(lambda _: next(items, None), repeat(0), in_turn=True, lead=_LEAD_FRAMES)) as drawn:
        while item := next(drawn):
            yield item

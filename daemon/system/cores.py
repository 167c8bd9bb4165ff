"""Spreading an archive's work over the cores, in a way that changes no result. The daemon keeps to one."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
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
    work: Callable[[A], B], items: Iterable[A], most_workers: int = _MOST_WORKERS, lead: int = 2
) -> Generator[B, None, None]:
    """`map`, worked out a little ahead. There is a worker for the caller's core too, in case the caller is quicker."""
    if _cores() == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(workers := min(_cores(), most_workers)) as pool:
        futures = (pool.submit(work, item) for item in items)
        waiting: deque[Future[B]] = deque(islice(futures, workers + lead))
        while waiting:
            waiting.extend(islice(futures, 1))
            yield waiting.popleft().result()


def ahead(items: Iterator[A]) -> Iterator[A]:
    """The same items, none of them false, drawn a little ahead: by a spare core, or else in runs that suit a cache."""
    if _cores() == 1:
        yield from chain.from_iterable(iter(lambda: list(islice(items, _LEAD_FRAMES)), []))
        return
    with closing(mapped(lambda _: next(items, None), repeat(0), 1, _LEAD_FRAMES)) as drawn:
        while item := next(drawn):
            yield item

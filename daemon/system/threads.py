"""Keeps the numerical libraries to one thread. They read this as they load, so it is called before any of them does."""

import os


def keep_to_one() -> None:
    """The work comes in pieces too small to share among cores, and idle pool threads would spin on a solar budget."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")

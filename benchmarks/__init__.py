"""Benchmarks of accuracy, the network, speed and endurance. Each module is a command: `python -m benchmarks.NAME`."""

import framedrift  # noqa: F401  (it limits the libraries to one thread before they load)

"""Benchmarks of accuracy, the network, speed and endurance. Each module is a command: `python -m benchmarks.NAME`."""

from framedrift.daemon.system import threads

threads.keep_to_one()

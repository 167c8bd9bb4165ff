"""A simulated farm camera, for the demo, the tests and the benchmarks."""

"""Simulated logs whose true values are known: for the demo, the tests and the benchmarks."""

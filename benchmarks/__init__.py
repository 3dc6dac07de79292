"""Measures the gateway beside its peers: `python -m benchmarks --help`."""

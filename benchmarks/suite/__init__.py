"""The parts that `python -m benchmarks` runs."""

"""`python -m benchmarks` times every feature; docs/performance.md has the method and the figures."""

"""The measurements behind docs/results.md.

`python -m benchmarks` runs the timings in suite/. A study that needs its own arguments or hardware is a
script in this folder, such as `python -m benchmarks.falsify`.
"""

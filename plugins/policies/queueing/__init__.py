"""The queueing theory that the closed forms share. docs/queueing.md derives it.

A constant marked "tuned" was chosen to follow the simulator (benchmarks/against_simulator.py), not measurements.
"""

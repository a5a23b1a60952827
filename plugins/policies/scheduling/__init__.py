"""The parts that the schedulers of the simulator share. All numbers here are plain floats."""

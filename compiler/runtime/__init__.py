"""From a checked deployment to a compiled program, and from its output to readings."""

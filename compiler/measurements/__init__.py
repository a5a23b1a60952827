"""Reads the files that users bring: tables of runs, benchmark results and request traces."""

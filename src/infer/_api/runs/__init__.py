"""Reads measured runs, and maps their columns to the fields of a deployment, those of built-in plugins included."""

"""Measured data that users bring: serving runs, request traces, and the tables that hold them."""

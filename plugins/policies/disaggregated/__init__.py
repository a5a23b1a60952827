"""Disaggregated prefill and decode: its closed forms and its scheduler."""

"""Continuous batching with chunked prefill: its closed forms and its scheduler."""

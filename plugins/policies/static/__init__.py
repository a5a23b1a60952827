"""Static batching: its closed forms and its scheduler."""

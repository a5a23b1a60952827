"""Prefix caching: the hit rate that follows from the traffic, the caches and the router. docs/reuse.md derives it."""

"""The metrics that every deployment has, and the formulas of those that follow from others."""

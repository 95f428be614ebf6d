"""The contents of metrics.json for a fitted model."""

"""Metrics and explanations as text, figures and HTML."""

"""Scores, their confidence intervals and concept reliability, on arrays."""

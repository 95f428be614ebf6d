"""Errors and warnings of a prior table."""

"""Priors from annotations: how often each concept occurs in each class."""

from pcp_priors.counting.generation import count_table
from pcp_priors.counting.recounting import recount_table

__all__ = ["count_table", "recount_table"]

"""Prior tables: how often each concept occurs in each class. This package never imports torch."""

import logging

lazy from pcp_priors.catalog import BuiltIn, list_tables
lazy from pcp_priors.concept_file import read_concepts
lazy from pcp_priors.concepts import Concept, Diagnosis, Kind, Vocabulary
lazy from pcp_priors.counting import count_table
lazy from pcp_priors.errors import InputError
lazy from pcp_priors.excel_export import export_workbook
lazy from pcp_priors.heatmap import HeatMap, heat_map
lazy from pcp_priors.initialization import start
lazy from pcp_priors.io.resources import BUILT_IN
lazy from pcp_priors.llm.client import Server
lazy from pcp_priors.llm.drafting import draft_concepts
lazy from pcp_priors.llm.elicitation import ask_model, read_replies
lazy from pcp_priors.llm.prompts import chat_prompts
lazy from pcp_priors.manifest import Layout
lazy from pcp_priors.perturbation import perturb
lazy from pcp_priors.pooling import pool
lazy from pcp_priors.table import Dispute, PriorTable, disputes
lazy from pcp_priors.table_io import read_table, validate, write_table
lazy from pcp_priors.validation.report import Finding, Validation

__all__ = [
    "BUILT_IN",
    "BuiltIn",
    "Concept",
    "Diagnosis",
    "Dispute",
    "Finding",
    "HeatMap",
    "InputError",
    "Kind",
    "Layout",
    "PriorTable",
    "Server",
    "Validation",
    "Vocabulary",
    "ask_model",
    "chat_prompts",
    "count_table",
    "disputes",
    "draft_concepts",
    "export_workbook",
    "heat_map",
    "list_tables",
    "perturb",
    "pool",
    "read_concepts",
    "read_replies",
    "read_table",
    "start",
    "validate",
    "write_table",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())

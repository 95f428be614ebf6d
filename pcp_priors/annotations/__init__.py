"""A sheet's annotation columns: as concepts, as concept labels, and as candidates for subtypes."""

from pcp_priors.annotations.answers import YES_NO
from pcp_priors.annotations.encoding import encode_concept_labels, parse_annotations
from pcp_priors.annotations.inference import infer_concepts
from pcp_priors.annotations.subtypes import SubtypeCandidate, build_diagnoses, find_subtype_candidates

__all__ = [
    "YES_NO",
    "SubtypeCandidate",
    "build_diagnoses",
    "encode_concept_labels",
    "find_subtype_candidates",
    "infer_concepts",
    "parse_annotations",
]

"""Manifests: sheets with one row for each image, giving its class, split, patient and annotations."""

from pcp_priors.manifest.cells import unify_spelling
from pcp_priors.manifest.identifiers import find_connected_components, normalize_identifiers
from pcp_priors.manifest.labels import check_single_labels
from pcp_priors.manifest.layout import Layout
from pcp_priors.manifest.model import Manifest
from pcp_priors.manifest.reading import concatenate_manifests, read_manifest
from pcp_priors.manifest.splits import SPLITS

__all__ = [
    "SPLITS",
    "Layout",
    "Manifest",
    "check_single_labels",
    "concatenate_manifests",
    "find_connected_components",
    "normalize_identifiers",
    "read_manifest",
    "unify_spelling",
]

"""Image classifiers that explain themselves in concepts, trained from class labels and a prior table."""

import logging

lazy from pcp_train.attribution import Explanation
lazy from pcp_train.cache import CacheContents, cache_contents, clear_cache
lazy from pcp_train.estimator import PriorGuidedClassifier
lazy from pcp_train.experiments.noise_results import NoiseStudy
lazy from pcp_train.features.pipeline import extract_features
lazy from pcp_train.predictor import Predictor, load_predictor
lazy from pcp_train.review.server import ReviewServer, serve_review
lazy from pcp_train.settings import Settings, choose_settings
lazy from pcp_train.workflows.demo import Demo, demo
lazy from pcp_train.workflows.evaluate import Evaluation, evaluate
lazy from pcp_train.workflows.explain import explain
lazy from pcp_train.workflows.export import ExportedModel, export
lazy from pcp_train.workflows.noise import noise
lazy from pcp_train.workflows.predict import Predictions, predict
lazy from pcp_train.workflows.reproduce import Reproduction, reproduce
lazy from pcp_train.workflows.suggest import Suggestions, suggest
lazy from pcp_train.workflows.train import Run, run

__all__ = [
    "CacheContents",
    "Demo",
    "Evaluation",
    "Explanation",
    "ExportedModel",
    "NoiseStudy",
    "Predictions",
    "Predictor",
    "PriorGuidedClassifier",
    "Reproduction",
    "ReviewServer",
    "Run",
    "Settings",
    "Suggestions",
    "cache_contents",
    "choose_settings",
    "clear_cache",
    "demo",
    "evaluate",
    "explain",
    "export",
    "extract_features",
    "load_predictor",
    "noise",
    "predict",
    "reproduce",
    "run",
    "serve_review",
    "suggest",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())

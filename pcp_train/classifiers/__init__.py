"""Classifiers: concept predictions to class probabilities."""

"""Concept-learning methods: features to concept probabilities."""

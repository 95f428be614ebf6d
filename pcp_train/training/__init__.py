"""Gradient training: one loop, on a frozen or fine-tuned backbone, in one or several processes."""

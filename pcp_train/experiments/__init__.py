"""The noise study and the reproduction of the paper's tables."""

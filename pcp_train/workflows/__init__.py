"""One function for each command: read files, call the estimator, write files."""

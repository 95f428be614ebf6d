"""Run directories, their format versions, and resumable jobs."""

"""Finds the jobs that a project launches, and says which of them were checked."""

"""Applies the edits that diagnostics carry, after proving on a copy in memory that they help."""

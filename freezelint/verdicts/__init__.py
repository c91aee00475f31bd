"""Decides whether each pattern and path is matched, dead, spare or unverified. It reads no source text."""

"""Builds models without their weights, and keeps track of which are certain."""

"""Reads YAML, JSON and TOML files as data with positions, and recognises the ones that configure training."""

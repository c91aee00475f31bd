"""Name trees, the dialects that match names, roles and suggestions. Imports neither torch nor libcst."""

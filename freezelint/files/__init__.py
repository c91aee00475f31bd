"""Reading and writing: sources, notebooks, the catalogue, the cache and the files that a project commits."""

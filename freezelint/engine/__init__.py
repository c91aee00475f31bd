"""Plans the rehearsals of a check: the jobs, the search for further runs, configs and hints."""

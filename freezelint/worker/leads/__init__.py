"""Leads to further runs, and to the models at hand, for the sites that a rehearsal left open."""

"""Keeps a rehearsal from changing or reaching anything outside its scratch folder."""

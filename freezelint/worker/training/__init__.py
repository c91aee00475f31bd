"""Follows a rehearsal up to each start of training."""

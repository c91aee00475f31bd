"""The linter's side of a rehearsal: finds the interpreter, drives workers, fetches hub configs and caches traces."""

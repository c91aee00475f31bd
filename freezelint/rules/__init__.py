"""Rules turn sites and traces into diagnostics. There is one file for each rule."""

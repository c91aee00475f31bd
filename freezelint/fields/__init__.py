"""The fields of config classes (FZ301 to FZ304)."""

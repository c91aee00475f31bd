"""The project being checked: its settings, its files, and which scripts reach which files."""

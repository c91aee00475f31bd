"""What decides whether the groups of an optimizer act as they are written (FZ215)."""

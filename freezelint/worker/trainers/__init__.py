"""What a framework's trainer does in place of its loop: it calls the project's hooks, stage by stage."""

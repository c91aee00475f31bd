"""Plain data that the parts hand to each other, and that crosses processes as JSON."""

"""What tells whether a freeze that was asked for reaches the model that trains (FZ214)."""

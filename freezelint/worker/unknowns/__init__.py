"""Stand-ins for what a rehearsal cannot know, and the doubts that follow from them."""

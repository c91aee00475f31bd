"""Records what happens at sites, in a rehearsal and a real run alike, without changing what a program computes."""

"""Records what happens at sites, in a rehearsal and in a real run alike. Probes never change what a program computes."""

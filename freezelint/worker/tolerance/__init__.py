"""Lets a script go on past what a rehearsal cannot do, and notes what is unknown as a result."""

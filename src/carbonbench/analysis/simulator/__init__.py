"""What can be said only of simulated tasks, whose truth is known."""

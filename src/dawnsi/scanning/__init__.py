"""What a CT scan needs before it is solved: its logarithm, its axis, and a check of its layout."""

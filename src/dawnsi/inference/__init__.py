"""A solve, from the user's measurements to a posterior. `pipeline.solve` shows the whole of it."""

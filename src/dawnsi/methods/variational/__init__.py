"""Methods that minimise or sample an energy: the misfit to the data plus a prior."""

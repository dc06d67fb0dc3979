"""The methods of the DAWN-SI paper, as published."""

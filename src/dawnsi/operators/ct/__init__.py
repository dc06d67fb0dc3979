"""CT: the geometries and their projector, and what a raw scan needs before it is solved."""

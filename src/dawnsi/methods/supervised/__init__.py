"""Networks that are trained end to end to give one answer."""

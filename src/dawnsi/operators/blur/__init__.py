"""Blur: the convolution, its open border, random PSFs, and the estimate of an unknown width."""

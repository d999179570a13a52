"""Sampling in rounds, for one input or many, until each has its answer."""

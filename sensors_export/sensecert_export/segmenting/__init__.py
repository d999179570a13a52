"""Training a network that gives a class for each pixel."""

"""The claim that the most probable world keeps its answer."""

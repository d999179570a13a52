"""Training one network for all the tiles of an input, from the answers that the rules give them."""

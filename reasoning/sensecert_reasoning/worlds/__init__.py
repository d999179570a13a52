"""The most probable world, and how far sensors must move before one with another answer overtakes it."""

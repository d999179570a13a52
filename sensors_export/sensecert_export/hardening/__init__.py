"""From a pipeline whose models never saw noise, and inputs without labels, to one that certifies."""

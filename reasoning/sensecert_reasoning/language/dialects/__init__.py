"""The syntaxes that rules and evidence are written in: our own, and those of other tools."""

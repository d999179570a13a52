"""The rule files of PSL."""

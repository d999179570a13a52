"""Certifying every turn, gain or shift of an input, by covering them with balls. Start at covering.py."""

"""Aspect and opinion terms in reviews, with mined rules as weak supervision (Dai and Song, 2019)."""

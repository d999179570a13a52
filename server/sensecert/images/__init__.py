"""Pictures: `pixels` says what a file shows, `decoding` bounds the cost, and `frames` need no decoding."""

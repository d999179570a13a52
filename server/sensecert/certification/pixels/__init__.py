"""A certified label or an abstention for each pixel. docs/proofs/masks.md has the proof."""

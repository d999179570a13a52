"""Certifying against a sticker, by double masking. docs/proofs/stickers.md has the proof."""

"""Splits road signs by track, and writes three data sets to the current folder.

frames.npz has single frames of most signs, for training. The other signs are for testing: tracks.npz has five
frames of a sign side by side in each example, and nearest.npz has only the last of those five.
"""

import sys

import numpy as np

VIEWS, EVERY = 5, 4  # one sign in EVERY is kept for testing

data = np.load(sys.argv[1])
images, labels, groups, classes = (data[key] for key in ("images", "labels", "groups", "classes"))
tested = np.unique(groups)[::EVERY]
trained = ~np.isin(groups, tested)
np.savez("frames", images=images[trained], labels=labels[trained], groups=groups[trained], classes=classes)

# A track runs from far to near. Each example takes one frame from each fifth of it.
tracks = (np.flatnonzero(groups == sign) for sign in tested)
rows = np.concatenate([track[: len(track) // VIEWS * VIEWS].reshape(VIEWS, -1).T for track in tracks])
strips = np.concatenate([images[view] for view in rows.T], axis=2)
np.savez("tracks", images=strips, labels=labels[rows[:, 0]], classes=classes)
np.savez("nearest", images=images[rows[:, -1]], labels=labels[rows[:, 0]], classes=classes)
print(
    f"Wrote {trained.sum():,} frames for training, and {len(rows):,} examples of {len(tested)} other signs."
)

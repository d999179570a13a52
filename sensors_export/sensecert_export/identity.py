"""What tells one training run from another, so that none resumes from another's state."""

import hashlib
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from sensecert.datasets import Dataset
from sensecert_export.knowledge import Knowledge
from sensecert_export.reading import Reading
from sensecert_export.training import Training


def run_identity(
    data: Dataset, knowledge: Knowledge | Reading, network: nn.Module, training: Training
) -> dict[str, Any]:
    """What training on `data` depends on, under names fit for a message."""
    tensors = (each for each in network.state_dict().values() if torch.is_tensor(each) and not is_lazy(each))
    return {
        **{name: repr(value) for name, value in vars(training).items()},
        "logic": fingerprint(training.logic),
        "input": repr(data.spec),
        "data": data_fingerprint(data),
        "rules": fingerprint(*knowledge.identity),
        "network": fingerprint(network),
        "seed or initial weights": fingerprint(*(each.cpu().double().numpy() for each in tensors)),
    }


def data_fingerprint(data: Dataset) -> str:
    return fingerprint(data.classes, data.inputs, data.labels, data.groups)


def fingerprint(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).ravel().data)
        else:
            digest.update(ascii(part).encode())
    return f"#{digest.hexdigest()[:16]}"

"""Open a saved system."""

import os

from fastfa.by_sex import SexDependentVerifier
from fastfa.files import PathLike
from fastfa.model_file import load_model
from fastfa.verifier import Verifier


def load(path: PathLike) -> Verifier | SexDependentVerifier:
    """Read a model file of this release or an earlier one. Nothing in it is run or unpickled.

    If no file has the name, "starter" is the model in the package, and "cosine" is
    ``Verifier.cosine()``.

    Examples
    --------
    >>> model.save("copy.npz")
    >>> fastfa.load("copy.npz").calibrated
    True
    """
    if path == "cosine" and not os.path.isfile(path):
        return Verifier.cosine()
    model: Verifier | SexDependentVerifier = load_model(path, [Verifier, SexDependentVerifier])
    return model

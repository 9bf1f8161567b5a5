"""Open a saved system."""

from fastfa.by_sex import SexDependentVerifier
from fastfa.errors import FastfaError
from fastfa.io.files import PathLike
from fastfa.io.model_file import load_model
from fastfa.verifier import Verifier


def load(path: PathLike) -> Verifier | SexDependentVerifier:
    """Read a system that ``save`` or ``fastfa train`` wrote."""
    model = load_model(path)
    if not isinstance(model, Verifier | SexDependentVerifier):
        raise FastfaError(f"{path} holds only a {type(model).__name__}, not a whole fastfa model")
    if not hasattr(model, "scorer_" if isinstance(model, Verifier) else "systems_"):
        raise FastfaError(f"{path} is a damaged fastfa model: it is untrained. Copy it again")
    return model

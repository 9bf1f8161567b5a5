from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import fastfa
from fastfa.cli import main
from fastfa.synthetic import write_corpus

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of real speech and other programs' files, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def voices(tmp_path_factory):
    """Synthetic speech: ``train``, ``test``, and the labelled list ``trials`` for the second."""
    root = tmp_path_factory.mktemp("voices")
    write_corpus(root / "train", 24, seconds=2)
    test = write_corpus(root / "test", 12, recordings=2, seconds=2, random_state=1)
    fastfa.draw_trials(fastfa.Corpus.read(test).labels).write(root / "trials")
    return root


@pytest.fixture(scope="session")
def trials(voices):
    return fastfa.Trials.read(voices / "trials")


@pytest.fixture(scope="session")
def trained(voices):
    """A default system, which is also saved as ``voices / "model.npz"``."""
    verifier = fastfa.Verifier().fit(voices / "train")
    verifier.save(voices / "model.npz")
    return verifier


@pytest.fixture(scope="session")
def plain(voices):
    """A system without damaged copies."""
    return fastfa.Verifier(augment=False).fit(voices / "train")


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Returns its output, or its errors if it should fail."""

    def run(*arguments, fails=False):
        status = main([str(argument) for argument in arguments])
        out, errors = capsys.readouterr()
        assert bool(status) == fails, errors
        return errors if fails else out

    return run

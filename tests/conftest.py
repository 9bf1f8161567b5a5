from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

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

"""The kernels' own tests again, compiled with a check on every index."""

import os
import subprocess
import sys
from pathlib import Path

KERNEL_TESTS = [
    f"test_{x}.py" for x in ("features", "speech", "gmm", "embeddings", "plda", "linking")
]


def test_no_kernel_indexes_outside_an_array(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    checked.pop("PYTEST_ADDOPTS", None)

    def run(*arguments):
        command = [sys.executable, *arguments]
        folder = Path(__file__).parent
        return subprocess.run(command, env=checked, cwd=folder, capture_output=True, text=True)

    out_of_range = """if True:
        import numpy as np
        from fastfa_kernels import jit, scoring
        rows = np.array([9], np.int32)
        scoring.pick_scores(jit.job_queue(1), np.zeros((2, 2)), rows, rows, np.zeros(1))"""
    assert "IndexError" in run("-c", out_of_range).stderr
    result = run("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *KERNEL_TESTS)
    assert result.returncode == 0, result.stdout

"""fastfa inside another program: its threads, its warnings and its compiled code."""

import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastfa
import fastfa_kernels
from fastfa.compute import blas, machine
from fastfa.compute.threads import thread_map

MODEL = Path(__file__).parent / "models/v1/fused.npz"


def python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_numbas_threading_layer_is_left_to_the_host():
    code = """if True:
        import fastfa, numba, numpy as np
        fastfa.UBM(components=4).fit(np.random.default_rng(0).normal(size=(5000, 3)))
        print(numba.config.THREADING_LAYER)
        try:
            print(numba.threading_layer())
        except ValueError:
            print("unstarted")"""
    assert python(code).split() == ["default", "unstarted"]


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_child_forked_after_the_hosts_parallel_code_works():
    code = """if True:
        import multiprocessing, fastfa, numba, numpy as np
        @numba.njit(parallel=True)
        def host(x):
            return (x * x).sum()
        x = np.random.default_rng(0).normal(size=(5000, 3))
        def train(_):
            return fastfa.UBM(components=4).fit(x).score(x)
        host(x)
        here = train(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map_async(train, range(2)).get(100) == [here] * 2)"""
    assert python(code).split() == ["True"]


def test_loading_from_several_threads_leaves_the_warning_filters_alone():
    fastfa.load(MODEL)
    before = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fastfa.load, [MODEL] * 100))
    assert warnings.filters == before


def test_a_blas_with_a_limit_for_each_thread_is_limited_in_each(monkeypatch):
    class Mkl(blas.threading.local):
        num_threads = 8

        def set_num_threads(self, count):
            self.num_threads = count

    def limited(_):
        with fastfa.use_threads(1):
            inside = mkl.num_threads
        return inside, mkl.num_threads

    mkl = Mkl()
    monkeypatch.setattr(blas, "_libraries", lambda per_thread: [mkl] if per_thread else [])
    assert set(thread_map(lambda _: mkl.num_threads, range(5000))) == {1}
    with fastfa.use_threads(2), ThreadPoolExecutor(2) as pool:
        assert set(pool.map(limited, range(20))) == {(1, 8)}
    assert mkl.num_threads == 8


def test_an_error_in_one_item_stops_the_others():
    done = []
    with pytest.raises(ZeroDivisionError):
        thread_map(lambda k: done.append(1 / k), range(10**6))
    assert len(done) < 10**6 / 2


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/job", "job", ("memory.max", "memory.current", "")),
        ("4:memory:/", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")),
    ],
)
def test_what_others_hold_in_a_container_is_not_free(
    tmp_path, monkeypatch, membership, folder, names
):
    (limit, usage, prefix), group = names, tmp_path / folder
    group.mkdir()
    (tmp_path / "own").write_text(membership)
    (group / limit).write_text("9000")
    (group / usage).write_text("8000")
    (group / "memory.stat").write_text(f"{prefix}inactive_file 2500\n{prefix}active_file 500\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(machine, "resident_memory", lambda: 1000)
    assert machine.available_memory() == 9000 - (8000 - 3000 - 1000)


def test_only_a_first_run_says_that_it_compiles(tmp_path):
    code = """if True:
        import logging, sys, fastfa
        logging.basicConfig(level="INFO", stream=sys.stdout)
        fastfa.add_deltas([[1.0]]), fastfa.sliding_mean_normalise([[1.0]])"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert [python(code, env=environment).count("compiling") for _ in range(2)] == [1, 0]


def test_the_compile_cache_survives_upgrades_and_damage(tmp_path):
    package = tmp_path / "fastfa_kernels"
    source = Path(fastfa_kernels.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "setting.py").write_text("VALUE = 1")
    (package / "user.py").write_text(
        "from fastfa_kernels.jit import kernel\n"
        "from fastfa_kernels.setting import VALUE\n"
        "@kernel\n"
        "def value(): return VALUE"
    )

    def value_and_hits():
        code = "from fastfa_kernels.user import value; print(value(), len(value.stats.cache_hits))"
        environment = {k: x for k, x in os.environ.items() if k != "NUMBA_CACHE_DIR"}
        return python(code, cwd=tmp_path, env=environment).split()

    assert value_and_hits() == ["1", "0"]
    (package / "setting.py").write_text("VALUE = 22")
    assert value_and_hits() == ["22", "0"]
    for pattern in ("*.nbi", "*.nbc"):
        for path in package.rglob(pattern):
            path.write_bytes(b"")
        assert value_and_hits() == ["22", "0"]
    for path in package.rglob("*.nbc"):  # inside the machine code, where a pickle still loads
        data = bytearray(path.read_bytes())
        data[300:400] = bytes(100)
        path.write_bytes(data)
    assert value_and_hits() == ["22", "0"]
    assert value_and_hits() == ["22", "1"]

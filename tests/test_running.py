"""Memory limits, resuming, signals, threads and forks."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import fastfa
from fastfa import FastfaError, Verifier
from fastfa.compute import allocator, checkpoint, chunk_files, machine, threads
from fastfa.compute.chunks import Chunks
from fastfa.compute.rows import row_chooser
from fastfa.compute.workspace import Workspace
from fastfa.inference import memory
from fastfa.inference.frames import Analyser, ProbedCorpus
from fastfa.io.corpus import recordings
from fastfa.training.augmentation import Augmentation
from fastfa.training.frames import compute_frames
from fastfa_kernels.jit import job_queue
from fastfa_kernels.scoring import pick_scores

SMALL = {"components": 8, "rank": 12, "embedding": "ivector+lvm"}


@pytest.fixture(scope="module")
def expected(voices, trials):
    return Verifier(**SMALL).fit(voices / "train").score(voices / "test", trials)


@pytest.fixture
def no_room(monkeypatch, tmp_path):
    """Small chunks, and no memory to keep any. Returns the files that get written."""
    written, write = [], chunk_files.write_whole
    monkeypatch.setattr(memory, "BATCH", 32)
    monkeypatch.setattr(Workspace, "reserve", lambda self, *_: setattr(self, "free_memory", 0))
    monkeypatch.setattr(
        chunk_files, "write_whole", lambda p, **k: written.append(p) or write(p, **k)
    )
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return written


def test_streaming_from_disk_gives_the_same_scores(voices, trials, expected, no_room, tmp_path):
    scores = Verifier(**SMALL).fit(voices / "train").score(voices / "test", trials)
    assert_allclose(scores, expected, atol=5e-3)
    assert len(no_room) > 20
    assert not list(tmp_path.iterdir())


def test_a_small_disk_is_noticed_before_the_work(voices, no_room, monkeypatch):
    monkeypatch.setattr(Workspace, "disk_free", lambda _: 2**20)
    with pytest.raises(FastfaError, match=r"needs about \d+M of disk.*has 1M free"):
        Verifier().fit(voices / "train")
    assert not no_room


def test_statistics_are_recomputed_if_the_disk_cannot_hold_them(
    voices, trials, expected, no_room, monkeypatch, caplog
):
    needed = Workspace.disk_needed
    monkeypatch.setattr(
        Workspace,
        "disk_needed",
        lambda s, n, name="": 1e18 if "statistics" in name else needed(s, n),
    )
    with caplog.at_level("INFO", "fastfa"):
        scores = Verifier(**SMALL).fit(voices / "train").score(voices / "test", trials)
    assert "computes them again" in caplog.text
    assert_allclose(scores, expected, atol=5e-3)


def test_too_little_memory_is_refused_with_an_amount_that_works(voices):
    with pytest.raises(
        FastfaError, match=r"needs about (\d+M) of memory, but may use 100M"
    ) as caught:
        Verifier().fit(voices / "train", max_memory="100M")
    enough = str(caught.value).split("about ")[1].split()[0]
    assert Verifier().fit(voices / "train", max_memory=enough).calibrated


def test_sizes_and_container_limits(tmp_path, monkeypatch):
    assert [machine.parse_size(x) for x in ("3G", "1.5 gib", "500MB", 77)] == [
        3 << 30,
        3 << 29,
        500 << 20,
        77,
    ]
    with pytest.raises(FastfaError, match="like 3G"):
        machine.parse_size("lots")
    (tmp_path / "job/step").mkdir(parents=True)
    files = {
        "own": "0::/job/step",
        "job/step/memory.max": "max",
        "job/memory.max": "5000",
        "cpu.max": "50 100",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(machine, "_core_quota", machine._core_quota.__wrapped__)
    assert (machine.available_memory(), machine.available_cores()) == (5000, 1)


class Killed(BaseException):
    pass


def test_training_resumes_from_any_moment(voices, trials, expected, tmp_path, monkeypatch):
    """Each attempt is killed in its third write, so every stage is interrupted in turn."""
    write, attempts, decoded = fastfa.files.write_whole, 0, []

    @contextmanager
    def dying(path, **options):
        writes.append(path)
        with write(path, **options) as file:
            if len(writes) == 3:
                raise Killed
            yield file

    for module in (chunk_files, checkpoint):
        monkeypatch.setattr(module, "write_whole", dying)
    monkeypatch.setattr(
        recordings, "read_audio", lambda *x: decoded.append(x) or fastfa.read_audio(*x)
    )
    verifier = None
    while verifier is None:
        writes, attempts = [], attempts + 1
        try:
            verifier = Verifier(**SMALL).fit(voices / "train", work_dir=tmp_path)
        except Killed:
            assert attempts < 40
    assert attempts > 12
    assert len(decoded) == 24 * 9 + 32 * attempts  # once each, and the voices for babble
    assert_array_equal(verifier.score(voices / "test", trials), expected)


def test_stale_work_is_never_used(voices, trials, tmp_path):
    root, work = shutil.copytree(voices / "train", tmp_path / "train"), tmp_path / "work"

    def check(**options):
        systems = [
            Verifier(**{"components": 8} | options).fit(root, work_dir=x) for x in (work, None)
        ]
        assert_array_equal(*(system.score(voices / "test", trials) for system in systems))

    check(calibration=False)
    check()
    check(random_state=1)
    check(iterations=2)
    check(copies=2)
    check(front_end=fastfa.FrontEnd(window=50))
    path = next(root.rglob("*.wav"))
    before, (x, rate) = path.stat(), soundfile.read(path, dtype="int16")
    soundfile.write(path, x[::-1], rate)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # same size, same date
    check()
    (root / "spk2gender").unlink()  # other folds
    check()
    for chunk in work.rglob("*.chunk"):
        chunk.write_bytes(chunk.read_bytes()[:300])
    check()
    for chunk in work.rglob("*.chunk"):  # as a crash leaves them
        data = bytearray(chunk.read_bytes())
        data[len(data) // 3 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 3)
        chunk.write_bytes(data)
    for progress in work.glob("Total*.npz"):
        progress.unlink()
    check()


def test_stored_statistics_belong_to_their_ubms_parameters(voices, tmp_path):
    with Workspace(tmp_path) as space:
        features, sample = compute_frames(
            ProbedCorpus(fastfa.Corpus.read(voices / "test"), space),
            Analyser(fastfa.FrontEnd(sample_rate=16000)),
            Augmentation(0, None, None, 0),
            np.zeros(72, int),
            batch=512,
            skip_unusable=False,
            sample_size=10**5,
        )
        for frames in (sample[:3000], sample[3000:]):
            ubm = fastfa.UBM(components=4).fit(frames)
            (chunk,) = features.chunks.each()
            (stored,) = features.statistics(ubm, space, keep=True).each()
            assert_array_equal(stored.f, ubm.stats_of_joined(chunk.values, chunk.edges).f)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_program_and_cleans_up(tmp_path, number):
    command, env = [sys.executable, "-m", "fastfa", "demo"], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        while "training" not in (line := process.stderr.readline()):
            assert line
        assert list(tmp_path.iterdir())
        process.send_signal(number)
        assert process.stderr.read().strip() == "fastfa: interrupted"
    assert process.returncode == -number  # so that an enclosing shell script stops too
    assert not list(tmp_path.iterdir())


def test_calls_from_several_threads(voices, trials, expected):
    def run(_):
        return Verifier(**SMALL).fit(voices / "train").score(voices / "test", trials)

    with ThreadPoolExecutor(3) as pool:
        for scores in pool.map(run, range(3)):
            assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_calls_from_a_forked_child(voices, trials, trained):
    scores, context = trained.score(voices / "test", trials), multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(trained.score(voices / "test", trials)))
    child.start()
    assert_array_equal(results.get(timeout=120), scores)
    child.join()


def python(code):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout


def test_an_install_with_no_writable_cache_works():
    code = """if True:
        import tempfile
        def deny(*arguments, **options): raise PermissionError
        tempfile.TemporaryFile = deny  # how Numba tests a folder; root could write to any
        import fastfa, fastfa_kernels.features as kernels
        print(fastfa.sliding_mean_normalise([[1.0], [3.0]]).tolist())
        print(kernels.subtract_sliding_mean.stats.cache_path)"""
    assert python(code).splitlines() == ["[[-1.0], [1.0]]", "None"]


def test_importing_loads_nothing_heavy_and_dask_waits_for_a_cluster(voices):
    loaded = "print(*(name in sys.modules for name in ('numpy', 'distributed', 'matplotlib')))"
    assert python(f"import sys, fastfa; {loaded}").split() == ["False"] * 3
    train = f"fastfa.Verifier(components=2).fit({str(voices / 'train')!r})"
    assert python(f"import sys, fastfa; {train}; {loaded}").split() == ["True", "False", "False"]


def test_a_long_recording_gives_the_vector_of_its_parts(voices, trained, tmp_path):
    x = np.concatenate(
        [fastfa.read_audio(path)[0] for path in (voices / "test/v1x000").rglob("*.wav")]
    )
    soundfile.write(tmp_path / "long.wav", np.tile(x, 80), 16000)  # about a quarter of an hour
    long, short = trained.embed(tmp_path).vectors[0], trained.enrol((x, 16000)).vectors[0]
    assert np.corrcoef(long, short)[0, 1] > 0.95


def test_a_passing_read_fault_is_not_remembered(voices, trials, expected, tmp_path, monkeypatch):
    def flaky(audio, channel):
        if audio.path.endswith("v0x003-1-1.wav"):
            raise FastfaError("the network is down")
        return fastfa.read_audio(audio, channel)

    with monkeypatch.context() as patch:
        patch.setattr(recordings, "read_audio", flaky)
        assert (
            Verifier(**SMALL).fit(voices / "train", work_dir=tmp_path, skip_unusable=True).skipped_
        )
    verifier = Verifier(**SMALL).fit(voices / "train", work_dir=tmp_path)
    assert_array_equal(verifier.score(voices / "test", trials), expected)


def test_blas_is_limited_from_any_thread_and_then_restored():
    def counts():
        return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

    def limited():
        with fastfa.use_threads(1):
            return counts()

    before = counts()
    with fastfa.use_threads(2), ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {1}
    assert counts() == before


def test_a_successful_command_prints_nothing_else(voices, trained):
    files = sorted((voices / "test").rglob("*.wav"))[:2]
    command = [sys.executable, "-m", "fastfa", "verify", voices / "model.npz", *files, "--json"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert json.loads(result.stdout)["score"] == pytest.approx(trained.verify(*files).score)
    assert result.stderr == ""


def test_a_first_run_and_a_cached_one_train_the_same_ubm(voices, tmp_path):
    code = """if True:
        import pathlib, sys, fastfa, numpy
        paths = sorted(pathlib.Path(sys.argv[1]).rglob("*.wav"))[:30]
        frames = [fastfa.FrontEnd().transform(*fastfa.read_audio(path)) for path in paths]
        ubm = fastfa.UBM(components=16, covariance="diag").fit(numpy.concatenate(frames))
        print(ubm.means_.tolist())"""
    line, cache = [sys.executable, "-c", code, voices / "train"], {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, cached = (subprocess.check_output(line, env=os.environ | cache) for _ in range(2))
    assert any(tmp_path.rglob("*.nbc"))
    assert first == cached


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"])
def test_the_environment_limits_the_threads(monkeypatch, name):
    monkeypatch.setenv(name, "1")
    assert threads.thread_count() == 1
    monkeypatch.setenv(name, "")
    assert threads.thread_count() == min(machine.available_cores(), threads._MAX_THREADS)


def test_a_kernel_frees_its_queue():
    rows, queue = np.zeros(1, np.int32), job_queue(1)
    pick_scores(queue, np.zeros((1, 1)), rows, rows, np.zeros(1))
    freed = weakref.ref(queue)
    del queue
    assert freed() is None


def test_freed_memory_is_kept_only_where_the_plan_has_room(monkeypatch):
    monkeypatch.setattr(allocator, "glibc", Mock)
    monkeypatch.setattr(allocator, "_is_allowed", True)
    monkeypatch.setattr(allocator, "_is_keeping", False)
    workspace = Workspace(max_memory=900)
    workspace.reserve(500, "a small model")
    assert (allocator._is_keeping, workspace.free_memory) == (True, 100)
    workspace.reserve(800, "a large model")
    assert (allocator._is_keeping, workspace.free_memory) == (False, 100)


@given(st.lists(st.booleans(), min_size=1, max_size=60).filter(any), st.integers(1, 12))
def test_chosen_rows_fill_chunks_no_larger_than_their_source(is_chosen, size):
    count, rows = len(is_chosen), np.flatnonzero(is_chosen)
    f = np.arange(count * 6, dtype=np.float32).reshape(count, 3, 2)
    stats = fastfa.Stats(f[..., 0], f, np.arange(count))
    chunks = Chunks.of([stats[k : k + size] for k in range(0, count, size)])
    parts = list(row_chooser(chunks, full_chunks=True)(rows).each())
    assert_array_equal(np.concatenate([x.f for x in parts]), f[rows])
    assert_array_equal(np.concatenate([x.rows for x in parts]), np.arange(len(rows)))
    assert max(map(len, parts)) <= size
    assert all(len(a) + len(b) > size for a, b in pairwise(parts))


def test_a_last_pass_frees_each_chunk_as_it_goes():
    chunk = fastfa.Stats(np.ones((1, 4), np.float32), np.ones((1, 4, 1), np.float32))
    workspace = Workspace(max_memory=100)
    kept = workspace.keep(Chunks.of([chunk] * 3), fastfa.Stats)
    assert [workspace.free_memory for _ in kept.each()] == [68, 36, 4]
    assert [workspace.free_memory for _ in kept.for_last_pass().each()] == [36, 68, 100]

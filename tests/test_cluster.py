"""A real scheduler and worker processes, on loopback."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastfa import Corpus, FastfaError, FrontEnd, Verifier
from fastfa.compute.chunks import Chunks
from fastfa.compute.cluster import Cluster, _Remote
from fastfa.compute.threads import thread_count
from fastfa.compute.workspace import Workspace
from fastfa.inference import memory
from fastfa.inference.frames import Analyser, ProbedCorpus
from fastfa.io.audio import Audio
from test_network import saved, tiny_model

distributed = pytest.importorskip("distributed")
SMALL = {"components": 8, "rank": 12, "embedding": "ivector+lvm"}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def expected(voices, trials):
    return Verifier(**SMALL).fit(voices / "train").score(voices / "test", trials)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(memory, "BATCH", 32)


def test_the_commands_give_the_local_scores(client, voices, trials, expected, tmp_path, cli):
    where, model = ("--scheduler", client.scheduler.address), tmp_path / "model.npz"
    options = [x for name, value in SMALL.items() for x in (f"--{name}", value)]
    cli("train", voices / "train", "-o", model, *options, *where)
    cli("score", model, voices / "test", voices / "trials", "-o", tmp_path / "scores", *where)
    scores = [float(line.split()[2]) for line in (tmp_path / "scores").read_text().splitlines()]
    assert_allclose(scores, expected, atol=5e-3)


def test_ivectors_alone_give_the_local_scores(client, voices, trials):
    systems = [Verifier(components=8).fit(voices / "train", scheduler=x) for x in (client, None)]
    assert_allclose(*(system.score(voices / "test", trials) for system in systems), atol=5e-3)


def test_a_network_gives_the_local_scores(client, voices, trials, tmp_path):
    network = saved(tiny_model(framework="wespeaker"), tmp_path)
    systems = [Verifier(network=network).fit(voices / "train", scheduler=x) for x in (client, None)]
    remote = systems[0].score(voices / "test", trials, scheduler=client)
    assert_allclose(remote, systems[1].score(voices / "test", trials), atol=5e-3)


def test_kernels_get_only_their_workers_threads(client):
    chunks: Chunks = Cluster(client, None, 2**30).chunks(range(4))
    seen = set(chunks.map(lambda _: (os.getpid(), thread_count())).each())
    assert {threads for _, threads in seen} == {1}
    assert os.getpid() not in {pid for pid, _ in seen}


def test_overlapping_sums_share_one_copy_of_their_model(client, monkeypatch):
    cluster, sent = Cluster(client, None, 2**30), []
    chunks, submit = cluster.chunks([1.0, 2.0, 4.0]), cluster.submit
    monkeypatch.setattr(cluster, "submit", lambda f, *x, **k: sent.append(f) or submit(f, *x, **k))

    def scaled(model):
        return lambda chunk, total: model * chunk + (0 if total is None else total)

    shared = cluster.share(scaled(np.ones(3)))
    waiting = [chunks.sum_later(step) for step in (shared, shared, scaled(np.full(3, 10.0)))]
    assert [wait().tolist() for wait in waiting] == [[7] * 3, [7] * 3, [70] * 3]
    assert sum(f.__name__ == "unpack" for f in sent) == 2


def test_every_worker_gets_the_same_number_of_chunks(client, voices):
    corpus, counts = Corpus.read(voices / "train"), []
    for space in (Workspace(), Cluster(client, None, 2**30)):
        analyser = Analyser(FrontEnd(sample_rate=16000))
        counts.append(ProbedCorpus(corpus, space).chunks(analyser, len(corpus) // 3).count)
    assert counts == [3, 4]


def test_a_scheduler_need_not_import_the_kernels():
    code = "import sys, fastfa.compute.tasks; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_worker_may_die_in_mid_iteration(
    client, voices, trials, expected, tmp_path, monkeypatch, caplog
):
    mark, plain = str(tmp_path / "killed"), _Remote.sum

    def fatal_sum(self, accumulate, label=None):
        def dying(chunk, total):
            if total is not None and not os.path.exists(mark):
                open(mark, "w").close()
                os.kill(os.getpid(), 9)
            return accumulate(chunk, total)

        return plain(self, dying if label == "i-vectors 2/3" else accumulate, label)

    monkeypatch.setattr(_Remote, "sum", fatal_sum)
    verifier = Verifier(**SMALL).fit(voices / "train", scheduler=client)
    assert os.path.exists(mark)
    assert caplog.text.count("lost the worker tcp://") == 1
    assert_allclose(verifier.score(voices / "test", trials), expected, atol=5e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_audio_that_a_worker_cannot_see_is_named(client, voices, trained):
    with open(next((voices / "test").rglob("*.wav")), "rb") as file:
        os.dup2(file.fileno(), 900)
    corpus = Corpus([Audio("/proc/self/fd/900")], Corpus.from_files(["a"]).labels)  # only ours
    with pytest.raises(FastfaError, match=r"worker tcp://.* cannot see /proc/self/fd/900"):
        trained.embed(corpus, scheduler=client)
    os.close(900)


def test_an_unreachable_scheduler_is_named(voices, monkeypatch):
    monkeypatch.setattr("fastfa.compute.cluster._CONNECT_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(FastfaError, match=f"cannot reach a Dask scheduler at {address}"):
            Verifier().fit(voices / "train", scheduler=address)


def test_losing_every_worker_is_reported(monkeypatch):
    monkeypatch.setattr("fastfa.compute.cluster._WORKER_SECONDS", 1)
    monkeypatch.setattr("fastfa.compute.cluster._POLL_SECONDS", 0.2)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=1, **options) as local,
        distributed.Client(local, set_as_default=False) as connected,
    ):
        chunks = Cluster(connected, None, 2**30).chunks([1, 2])
        local.scale(0)
        local.sync(local._correct_state)
        with pytest.raises(FastfaError, match="no workers for 1 s"):
            list(chunks.map(float).each())

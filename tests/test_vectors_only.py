"""The back end alone, on embeddings from anywhere."""

import json
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastfa
import naive
import sampling
from fastfa import FastfaError, Trials, Vectors, Verifier
from fastfa.inference import blocks
from fastfa.io.kaldi.models import read_kaldi_plda


def sample(rng, counts, dim=20):
    return sampling.speakers(rng, counts, np.diag(np.linspace(4, 0.5, dim)), np.eye(dim))


def every_pair(labels):
    return Trials([str(k) for k in range(len(labels))], *sampling.all_pairs(labels))


@pytest.fixture(scope="module")
def system():
    rng = np.random.default_rng(0)
    x, labels = sample(rng, [4] * 30)
    return Verifier(scoring="plda").fit(*sample(rng, [6] * 200)), x, every_pair(labels)


FAULTS = {
    "rank-deficient": lambda x: x @ np.random.default_rng(1).normal(size=(20, 70)),
    "constant column": lambda x: np.column_stack([x, np.full(len(x), 3.3), np.zeros(len(x))]),
    "repeated columns": lambda x: np.hstack([x, x[:, :5]]),
    "offset in float32": lambda x: np.float32(1e5 + x),
    "deficient, offset": lambda x: np.float32(
        1e3 + x @ np.random.default_rng(1).normal(size=(20, 70))
    ),
    "unequal scales": lambda x: x * np.logspace(-8, 8, 20),
    "tiny": lambda x: x * 1e-20,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("reduction", ["none", "lda"])
def test_awkward_vectors_score_as_well_as_clean_ones(rng, fault, reduction):
    (train, speakers), (x, labels) = sample(rng, [1] * 40 + [5] * 60), sample(rng, [4] * 60)
    trials, rates = every_pair(labels), []
    for change in (FAULTS[fault], np.asarray):
        verifier = Verifier(scoring="plda", reduction=reduction).fit(change(train), speakers)
        rates.append(fastfa.eer(verifier.score(change(x), trials), trials.is_target))
    assert rates[0] == pytest.approx(rates[1], abs=0.006)
    chosen = Verifier().fit(FAULTS[fault](train), speakers).score(FAULTS[fault](x), trials)
    assert fastfa.eer(chosen, trials.is_target) < rates[1] + 0.006


@pytest.mark.parametrize("counts", [[3] * 20, [2] * 4, [4] * 2, [1] * 30 + [2]])
def test_fewer_vectors_than_dimensions(rng, counts):
    model = 0.5 * np.eye(256), np.eye(256)
    x, labels = sampling.speakers(rng, [4] * 30, *model)
    train, speakers = sampling.speakers(rng, counts, *model)
    train[0] = train[1]  # a duplicate lowers their rank
    scores = Verifier().fit(train, speakers).score(x, every_pair(labels))
    assert fastfa.eer(scores, every_pair(labels).is_target) < 0.1


@pytest.mark.parametrize(
    "options",
    [
        *({"reduction": name, "dim": 12} for name in ("lda", "hlda", "shlda", "uhlda")),
        {"reduction": "hlda", "dim": 10, "useful": 15},
        {"reduction": "shlda", "useful": "auto"},
        {"reduction": "wccn", "scoring": "cosine"},
        {"speaker_rank": 15, "channel_rank": 4},
        {"speaker_rank": 15, "channel_rank": 4, "residual": "full"},
    ],
    ids=str,
)
def test_every_back_end_trains_scores_and_reloads(rng, tmp_path, options):
    (x, labels), verifier = sample(rng, [4] * 40), Verifier(**options).fit(*sample(rng, [20] * 60))
    verifier.save(tmp_path / "model")
    scores = verifier.score(x, trials := every_pair(labels))
    assert verifier.calibrated
    assert fastfa.eer(scores, trials.is_target) < 0.11
    assert (fastfa.load(tmp_path / "model").score(x, trials) == scores).all()


def test_the_largest_lda_dimension_still_calibrates(rng):
    assert Verifier(reduction="lda", dim=15).fit(*sample(rng, [8] * 16)).calibrated


def test_scores_are_calibrated_on_new_speakers(rng):
    model = 0.6 * np.eye(30), np.eye(30)
    train, (x, labels) = (sampling.speakers(rng, [5] * n, *model) for n in (100, 150))
    dev, dev_labels = sampling.speakers(rng, [5] * 100, *model)
    for held in (None, Vectors(dev, speakers=dev_labels + 1000)):
        scores = Verifier().fit(*train, dev=held).score(x, trials := every_pair(labels))
        results = fastfa.evaluate(scores, trials.is_target)
        assert results["cllr"] - results["min_cllr"] < 0.015
    with pytest.raises(FastfaError, match="also in training"):
        Verifier().fit(*train, dev=Vectors(dev, speakers=dev_labels))


@pytest.mark.parametrize(
    ("counts", "message"),
    [([1] * 30, "each of the 30 speakers has one"), ([9], "at least 2 speakers")],
)
def test_hopeless_speakers_are_refused(rng, counts, message):
    with pytest.raises(FastfaError, match=message):
        Verifier().fit(*sample(rng, counts))


def test_a_score_ignores_its_batch_and_the_order_of_its_sides(system, monkeypatch):
    verifier, x, trials = system
    scores = verifier.score(x, trials, cohort=x[:50], top=10), verifier.score(x, trials)
    assert_allclose(verifier.score(x, trials.subset([77])), scores[1][77])
    assert_allclose(verifier.score(x, Trials(trials.names, trials.test, trials.enrol)), scores[1])
    # Now in many blocks, read back from disk.
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 300)
    limit = fastfa.inference.memory.PROGRAM + blocks.scoring_memory(x.size) + 1000 * len(x)
    assert_allclose(verifier.score(x, trials, max_memory=limit), scores[1])
    assert_allclose(verifier.score(x, trials, cohort=x[:50], top=10, max_memory=limit), scores[0])


def test_a_dense_list_and_a_sparse_one_give_the_exact_ratio(system):
    verifier, x, _ = system
    backend = verifier.scorer_.branches[0].backend
    y, model = backend.reduce(x), (backend.plda_.mean_, *backend.plda_.covariances())
    for pairs in ([(a, b) for a in range(6) for b in range(6)], [(k, k + 6) for k in range(6)]):
        expected = [naive.plda_ratio(y[[a]], y[b], *model) for a, b in pairs]
        assert_allclose(verifier.score(x, Trials.from_pairs(pairs), raw=True), expected)


def test_enrolment_from_several_recordings_is_exact(system):
    verifier, x, _ = system
    backend = verifier.scorer_.branches[0].backend
    y, model = backend.reduce(x), (backend.plda_.mean_, *backend.plda_.covariances())
    trials = Trials.from_pairs([("ann", "3"), ("bob", "3"), ("9", "3")])
    got = verifier.score(
        x, trials, enrolment={"ann": ["0", "1", "2", "0"], "bob": ["4", "5"]}, raw=True
    )
    assert_allclose(
        got, [naive.plda_ratio(y[rows], y[3], *model) for rows in ([0, 1, 2], [4, 5], [9])]
    )
    assert verifier.verify(x[:3], x[3], raw=True).score == pytest.approx(got[0])


@pytest.mark.parametrize("kind", ["calibrated", "raw", "normalised"])
def test_a_matrix_holds_the_scores_of_every_pair(system, monkeypatch, kind):
    verifier, x, _ = system
    options = {"raw": {"raw": True}, "normalised": {"cohort": x[50:], "top": 9}}.get(kind, {})
    models = {"bob": ["4", "5"], "ann": ["0", "1", "2"]}
    pairs = [(name, str(k)) for name in (*map(str, range(30)), *models) for k in range(len(x))]
    expected = verifier.score(x, pairs, enrolment=models, **options).reshape(32, -1)
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 300)
    assert_allclose(verifier.score_matrix(x[:30], x, **options), expected[:30])
    assert_allclose(verifier.score_matrix(x, enrolment=models, **options), expected[30:])


def test_cohort_scores_follow_the_formula(system):
    verifier, x, _ = system
    backend, cohort = verifier.scorer_.branches[0].backend, x[20:]
    tops = [np.sort(backend.score(np.tile(v, (100, 1)), cohort))[-15:] for v in x[:2]]
    expected = np.mean([(backend.score(x[:1], x[1:2]) - top.mean()) / top.std() for top in tops])
    got = verifier.score(x, Trials.from_pairs([("0", "1")]), cohort=cohort, top=15)
    assert got == pytest.approx(expected)


def test_adaptation_helps_in_a_new_domain(rng, system):
    channel, shift = 5 * rng.normal(size=(2, 20)) / np.sqrt(5), 2 * rng.normal(size=20)
    (pool, _), (x, labels) = sample(rng, [2] * 300), sample(rng, [4] * 80)
    pool, x = (v + shift + rng.normal(size=(len(v), 2)) @ channel for v in (pool, x))
    trials, adapted = every_pair(labels), system[0].adapted(pool, within=0.75, between=0.25)
    before, after = (fastfa.eer(v.score(x, trials), trials.is_target) for v in (system[0], adapted))
    assert after < 0.7 * before
    assert system[0].calibrated
    assert not adapted.calibrated


def test_vectors_of_another_size_are_refused(system):
    with pytest.raises(FastfaError, match=r"shape \(19,\), but this model takes \(20,\)"):
        system[0].score(system[1][:, 1:], system[2])


@pytest.mark.parametrize("suffix", ["npz", "ark", "scp"])
def test_the_commands_take_vector_files(rng, tmp_path, cli, suffix):
    (x, labels), path = sample(rng, [5] * 40), tmp_path / f"x.{suffix}"
    Vectors(x).write(path)
    every_pair(labels).write(tmp_path / "trials")
    (tmp_path / "utt2spk").write_text("".join(f"{k} s{s}\n" for k, s in enumerate(labels)))
    model, scores = tmp_path / "model.npz", tmp_path / "scores"
    assert "--utt2spk" in cli("train", path, "-o", model, fails=True)
    cli("train", path, "--utt2spk", tmp_path / "utt2spk", "-o", model)
    cli("score", model, path, tmp_path / "trials", "-o", scores)
    assert json.loads(cli("eval", scores, tmp_path / "trials", "--json"))["eer"] < 0.05


def kaldi_text(array):
    rows = "\n".join(" ".join(map(repr, row)) for row in np.atleast_2d(array).tolist())
    return f" [{chr(10) if array.ndim == 2 else ' '}{rows} ]\n"


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("with_mean", [False, True])
def test_an_imported_back_end_follows_kaldis_recipe(rng, tmp_path, offset, with_mean):
    mean, lda = rng.normal(size=6) * with_mean, rng.normal(size=(4, 6 + offset))
    centre, rows, psi = rng.normal(size=4), rng.normal(size=(4, 4)), rng.uniform(0.5, 4, 4)
    (tmp_path / "plda").write_text(
        f"<Plda> {''.join(map(kaldi_text, (centre, rows, psi)))}</Plda> "
    )
    (tmp_path / "lda").write_text(kaldi_text(lda))
    (tmp_path / "mean").write_bytes(b"\0BDV " + struct.pack("<bi", 4, 6) + mean.tobytes())
    files = tmp_path / "plda", tmp_path / "mean" if with_mean else None, tmp_path / "lda"
    Verifier.from_kaldi(*files).save(tmp_path / "model")

    def prepared(vectors):
        y = lda @ np.append(vectors.mean(0) - mean, [1] * offset)
        y = rows @ (y * 2 / np.linalg.norm(y) - centre)
        return y * np.sqrt(4 / np.sum(y**2 / (psi + 1 / len(vectors))))

    x = rng.normal(size=(4, 6))
    expected = naive.plda_ratio(
        [prepared(x[:3])] * 3, prepared(x[3:]), np.zeros(4), np.diag(psi), np.eye(4)
    )
    verdict = fastfa.load(tmp_path / "model").verify(Vectors(x[:3]), Vectors(x[3:]))
    assert verdict.score == pytest.approx(expected)
    assert not verdict.calibrated
    assert_allclose(read_kaldi_plda(tmp_path / "plda")[1], rows)


@pytest.mark.parametrize("reduction", ["lda", "hlda", "shlda", "wccn"])
def test_a_map_that_keeps_every_dimension_changes_no_score(rng, system, reduction):
    train, (_, x, trials) = sample(rng, [30] * 100), system
    plain, mapped = (
        Verifier(scoring="plda", reduction=name).fit(*train) for name in ("none", reduction)
    )
    assert_allclose(mapped.score(x, trials, raw=True), plain.score(x, trials, raw=True), atol=0.02)


@pytest.mark.parametrize(
    ("dim", "options"),
    [(1, {}), (60, {"residual": "diag"}), (100, {"channel_rank": 5, "residual": "full"})],
)
def test_sizes_that_only_just_fit(rng, dim, options):
    (x, labels), (y, others) = sample(rng, [4] * 40, dim), sample(rng, [4] * 20, dim)
    x, y = (np.column_stack([v, np.ones(len(v))]) for v in (x, y))
    verifier, trials = Verifier(**options).fit(x, labels), every_pair(others)
    assert verifier.calibrated
    assert fastfa.eer(verifier.score(y, trials), trials.is_target) < 0.35


@pytest.mark.parametrize(
    "options",
    [
        {"speaker_rank": 30},
        {"speaker_rank": 15},
        {"channel_rank": 5},
        {"reduction": "hlda", "dim": 25},
        {"reduction": "shlda", "dim": 25, "useful": 5},
    ],
    ids=str,
)
def test_the_order_of_the_training_rows_changes_no_score(rng, options):
    (x, labels), (y, others) = sample(rng, [12] * 15, 60), sample(rng, [2] * 10, 60)
    order = rng.permutation(len(x))
    scores = [
        Verifier(calibration=False, **options).fit(*data).score(y, every_pair(others))
        for data in ((x, labels), (x[order], labels[order] * 7 % 15))
    ]
    assert_allclose(*scores, atol=1e-3)

"""The whole chain, on synthetic speech."""

import shutil

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import fastfa
import naive
from fastfa import (
    Corpus,
    Cost,
    FastfaError,
    FrontEnd,
    Trials,
    UnusableRecordingsError,
    Vectors,
    Verifier,
)
from fastfa.calibration.folds import assign_folds
from fastfa.calibration.trial_lists import Utterances, draw_folds
from fastfa.compute.chunks import Chunks
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.protocol import CrossFitting
from fastfa.gmm.stats import CorpusStats
from fastfa.io.audio.resampling import resample
from fastfa.io.kaldi.archives import write_ark
from fastfa.synthetic import write_corpus

SYSTEMS = [
    {},
    {"covariance": "diag", "prune": 0, "front_end": fastfa.FrontEnd(normalisation="warp")},
    {"covariance": "full", "reduction": "lda", "dim": 15},
    {"embedding": "lvm"},
    {"embedding": "lvm", "covariance": "full", "rank": 20},
    {"embedding": "lvm", "lvm_backend": "bank", "lvm_solver": "rows", "covariance": "diag"},
    {"embedding": "lvm", "reduction": "lda", "dim": 8, "rank": 12},
    {"embedding": "lvm", "lvm_backend": "supervector", "channel_rank": 20},
    {"embedding": "ivector+lvm"},
    {"embedding": "map"},
    {"embedding": "ivector+jfa", "augment": False},
]


@pytest.mark.parametrize("options", SYSTEMS, ids=lambda x: ",".join(map(str, x.values()))[:40])
def test_a_system_verifies_reloads_and_scores_its_own_vectors(voices, trials, tmp_path, options):
    verifier = Verifier(components=16, **options).fit(voices / "train")
    scores = verifier.score(voices / "test", trials)
    assert verifier.calibrated
    assert fastfa.eer(scores, trials.is_target) < 0.3

    verifier.save(tmp_path / "model")
    loaded = fastfa.load(tmp_path / "model")
    assert_array_equal(loaded.score(voices / "test", trials), scores)
    loaded.embed_to(tmp_path / "v.npz", voices / "test")
    assert_allclose(loaded.score(tmp_path / "v.npz", trials), scores, atol=1e-4)
    files = [voices / "test" / trials.names[side[5]] for side in (trials.test, trials.enrol)]
    assert loaded.verify(*files).score == pytest.approx(scores[5], abs=1e-3)


def test_threads_do_not_change_the_scores(voices, trials, trained):
    scores = Verifier().fit(voices / "train", threads=1).score(voices / "test", trials, threads=1)
    assert_allclose(scores, trained.score(voices / "test", trials), atol=1e-8)


def test_a_fused_score_is_the_weighted_sum_of_its_parts(voices, trials):
    options = {"augment": False, "front_end": fastfa.FrontEnd(profile=False)}
    fused = Verifier(embedding="ivector+lvm", components=8, **options).fit(voices / "train")
    arrays = fused.embed(voices / "test").arrays
    ivector, tied = (branch.backend for branch in fused.scorer_.branches)
    pair = [trials.enrol, trials.test]
    rows = Corpus.read(voices / "test").labels.index.rows(trials.names, "")
    sides = {name: [array[rows[side]] for side in pair] for name, array in arrays.items()}
    parts = ivector.score(*sides["vectors"]), tied.score(*sides["lvm"], sides["counts"])
    expected = fused.scorer_.weights @ parts
    branches = fused.score_branches(voices / "test", trials)
    assert_allclose([branches["ivector"], branches["lvm"]], parts, atol=1e-3)
    assert_allclose(fused.score(voices / "test", trials, raw=True), expected, atol=1e-3)
    with pytest.raises(FastfaError, match="lacks 'lvm'"):
        fused.score(Vectors(arrays["vectors"], Corpus.read(voices / "test").ids), trials)


def test_held_out_ivectors_come_from_the_other_speakers_sums(voices, trained):
    corpus, extractor = Corpus.read(voices / "train"), trained.extractor_
    frames = [extractor.front_end.transform(*fastfa.read_audio(x)) for x in corpus.recordings]
    ubm = fastfa.UBM(components=4).fit(np.concatenate(frames))
    stats = ubm.stats(frames)
    folds = draw_folds(Utterances.undamaged(corpus.labels), assign_folds(corpus.labels, 0), 0)
    chunks = Chunks.of([CorpusStats(stats.n, stats.f, np.arange(len(stats)))])
    model = fastfa.TotalVariability(rank=3, iterations=2)
    masks = [fold.held_out for fold in folds]
    first, *_ = model.fit_folds(CrossFitting(chunks, ubm, None, masks, Workspace(), "name"))
    held = first.transform(stats)[folds[0].rows]
    whole = fastfa.TotalVariability(rank=3, iterations=2).fit(stats, ubm)
    assert_allclose(model.loadings_, whole.loadings_, atol=2e-3)

    before = fastfa.TotalVariability(rank=3, iterations=1).fit(stats, ubm).loadings_
    rest, fold = ~folds[0].held_out, folds[0].rows
    moments = [
        naive.latent_posterior(*x, before, ubm.precisions)
        for x in zip(stats.n, stats.f, strict=True)
    ]
    second = np.array([covariance + np.outer(mean, mean) for mean, covariance, _ in moments])
    t = naive.ivector_step(stats.n[rest], stats.f[rest], before, ubm.precisions)[0]
    t = t @ np.linalg.solve(
        np.linalg.cholesky(second[rest].mean(0)), np.linalg.cholesky(second.mean(0))
    )
    expected = np.array(
        [naive.latent_posterior(stats.n[r], stats.f[r], t, ubm.precisions)[0] for r in fold]
    )
    assert_allclose(held @ held.T, expected @ expected.T, atol=0.01)  # equal up to a rotation


def test_the_form_of_the_audio_makes_no_real_difference(voices, trained):
    a, b = sorted((voices / "test").rglob("*.wav"))[:3:2]
    x, score = fastfa.read_audio(b)[0], trained.verify(a, b).score
    forms = [
        ((x * 20000).astype(np.int16), 16000),
        (np.pad(x * 0.01, 23456), 16000),
        (np.column_stack([resample(x, 16000, 44100)] * 2), 44100),
    ]
    assert_allclose([trained.verify(a, form).score for form in forms], score, atol=0.1)
    with pytest.raises(FastfaError, match="4000 Hz is below the model's 16000 Hz"):
        trained.verify(a, (x[::4], 4000))


def test_the_decision_follows_the_prior(voices, trained):
    *enrol, test = sorted((voices / "test").rglob("*.wav"))[:5]
    verdict = trained.verify(trained.enrol(enrol), test)
    assert verdict == pytest.approx(trained.verify(enrol, test), abs=1e-5)  # in one float32 batch
    assert verdict.same
    assert not trained.verify(enrol, test, cost=Cost(1 / (1 + np.exp(verdict.score + 0.01)))).same
    assert trained.verify(enrol, test, raw=True).same is None


@pytest.fixture
def spoiled(voices, tmp_path):
    root = shutil.copytree(voices / "train", tmp_path / "train")
    (root / "v0x000/empty.wav").touch()
    (root / "v0x001/text.flac").write_text("not audio")
    (root / "lonely").mkdir()
    soundfile.write(root / "lonely/silent.wav", np.zeros(16000), 16000)
    soundfile.write(root / "v0x002/short.wav", np.sin(np.arange(800)), 16000)
    soundfile.write(root / "v0x003/phone.wav", np.sin(np.arange(9000)), 4000)
    soundfile.write(root / "v0x004/tone.wav", np.sin(np.arange(48000) / 6), 16000)
    return root


def test_unusable_recordings_are_reported_together_or_skipped(spoiled, caplog, voices, trials):
    reasons = ["silent", "empty", "unreadable", "too short", "4000 Hz", "no speech"]
    with pytest.raises(UnusableRecordingsError, match="skip_unusable=True") as caught:
        Verifier().fit(spoiled)
    problems = caught.value.problems
    assert all(word in text for word, text in zip(reasons, problems.values(), strict=True))

    verifier = Verifier().fit(spoiled, skip_unusable=True)
    assert verifier.skipped_ == list(problems)
    assert all(name in caplog.text for name in problems)
    assert fastfa.eer(verifier.score(voices / "test", trials), trials.is_target) < 0.25
    with pytest.raises(
        UnusableRecordingsError, match=r"2 unusable.*\n.*silent\.wav.*\n.*short\.wav"
    ):
        verifier.score(spoiled, Trials.from_pairs([("short", "v0x000-0-0"), ("silent", "short")]))
    assert len(verifier.score(spoiled, Trials.from_pairs([("v0x000-0-1", "v0x000-0-0")]))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduction": "lda", "dim": 24}, "most is 23"),
        ({"reduction": "hlda", "dim": 31, "rank": 30}, "most is 30"),
        ({"reduction": "uhlda", "dim": 10, "useful": 31, "rank": 30}, "most is 30"),
        ({"embedding": "lvm", "rank": 58}, "at most 57"),
        ({"components": 2, "rank": 115}, "at most 114"),
        ({"embedding": "lvm", "lvm_backend": "supervector", "speaker_rank": 24}, "most is 23"),
    ],
)
def test_impossible_sizes_are_refused_before_any_audio_is_decoded(
    voices, monkeypatch, options, message
):
    monkeypatch.setattr("fastfa.io.corpus.recordings.read_audio", None)
    with pytest.raises(FastfaError, match=message):
        Verifier(**options).fit(voices / "train")


def test_few_speakers_give_an_uncalibrated_model_that_says_so(voices, caplog):
    verifier = Verifier().fit(Corpus.read(voices / "train").subset(range(36)))
    assert "uncalibrated" in caplog.text
    assert verifier.verify(*sorted((voices / "test").rglob("*.wav"))[:2])[1:] == (False, None, None)


def test_stored_features_train_the_same_system(voices, trials, trained, tmp_path):
    for part in ("train", "test"):
        corpus, folder = Corpus.read(voices / part), tmp_path / part
        folder.mkdir()
        frames = (fastfa.FrontEnd().transform(*fastfa.read_audio(x)) for x in corpus.recordings)
        write_ark(folder / "a.ark", zip(corpus.ids, frames, strict=True), folder / "feats.scp")
        (folder / "utt2spk").write_text("".join(f"{x} {x.split('/')[0]}\n" for x in corpus.ids))
    verifier = Verifier(components=16).fit(tmp_path / "train")
    from_audio = Verifier(components=16, augment=False, front_end=fastfa.FrontEnd(profile=False))
    expected = from_audio.fit(voices / "train").score(voices / "test", trials, raw=True)
    assert_allclose(verifier.score(tmp_path / "test", trials, raw=True), expected, atol=1e-3)
    with pytest.raises(FastfaError, match="needs stored features"):
        verifier.score(voices / "test", trials)
    with pytest.raises(FastfaError, match="needs audio"):
        trained.score(tmp_path / "test", trials)


def test_development_audio_gives_ratios_that_hold_for_other_speakers(voices, trials, tmp_path):
    dev = write_corpus(tmp_path / "dev", 30, seconds=2, random_state=4)
    model = Verifier(components=16).fit(voices / "train", dev=dev)
    uncalibrated = Verifier(components=16, calibration=False).fit(voices / "train")
    assert_array_equal(
        *(x.score_branches(voices / "test", trials)["ivector"] for x in (model, uncalibrated))
    )
    ratios = model.score(voices / "test", trials)
    assert fastfa.cllr(ratios, trials.is_target) < fastfa.min_cllr(ratios, trials.is_target) + 0.1
    assert model.scorer_.held_out.keys() == {"clean", "degraded"}


def test_verify_finds_the_speech_of_each_recording_once(voices, trained, monkeypatch):
    searched, select = [], FrontEnd.select
    monkeypatch.setattr(
        FrontEnd, "select", lambda self, sounds: searched.extend(sounds) or select(self, sounds)
    )
    trained.verify(*sorted((voices / "test").rglob("*.wav"))[:2])
    assert len(searched) == 2


def test_a_development_set_is_checked_before_training(voices, tmp_path, monkeypatch):
    dev = shutil.copytree(voices / "test", tmp_path / "dev")
    (dev / "v1x000/day0/empty.wav").touch()
    assert Verifier(components=8).fit(voices / "train", dev=dev, skip_unusable=True).calibrated
    monkeypatch.setattr(fastfa.UBM, "fit", None)
    with pytest.raises(UnusableRecordingsError, match=r"empty\.wav"):
        Verifier().fit(voices / "train", dev=dev)

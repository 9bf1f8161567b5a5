"""Corpora from several domains, galleries that calibrate themselves, and recalibration's report."""

import hashlib
import json

import numpy as np
import pytest

import fastfa
from fastfa import Vectors, Verifier
from fastfa.calibration.folds import assign_folds
from fastfa.calibration.held_out_trials import Kind
from fastfa.calibration.trial_lists import Utterances, draw_folds
from fastfa.io.lists.labels import Labels
from fastfa.synthetic import write_corpus

DIM = 24


def people(rng, count, each=6, shift=0.0, name="p", noise=0.7):
    """Vectors of a domain, whose speakers share a shift of about this size in each dimension."""
    speakers = np.arange(count).repeat(each)
    x = rng.normal(size=(count, DIM))[speakers] + noise * rng.normal(size=(len(speakers), DIM))
    names = [f"{name}{speaker}" for speaker in speakers]
    ids = [f"{speaker}-{k}" for k, speaker in enumerate(names)]
    x += shift * rng.normal(size=DIM)
    return Vectors(x, ids, speakers=names, domains=[name] * len(x))


@pytest.fixture(scope="module")
def one_domain():
    return Verifier(scoring="plda").fit(people(np.random.default_rng(1), 200))


def test_domains_come_from_a_list_or_a_column_and_stay_with_vectors(trained, voices, tmp_path):
    files = sorted((voices / "test").rglob("*.wav"))[::6]
    rows = [f"{path},{path.parts[-3]},{'ab'[k % 2]}" for k, path in enumerate(files)]
    (tmp_path / "m.csv").write_text("\n".join(["path,speaker,Domain", *rows]))
    assert fastfa.Corpus.read(tmp_path / "m.csv").labels.domains == list("ab" * 6)
    trained.embed_to(tmp_path / "v.npz", tmp_path / "m.csv")
    assert Vectors.read(tmp_path / "v.npz").labels.domains == list("ab" * 6)
    (tmp_path / "m.csv.spk2domain").write_text("v1x001 studio\n")
    assert fastfa.Corpus.read(tmp_path / "m.csv").labels.domains[:2] == ["", "studio"]


def test_strangers_share_a_domain_and_a_domain_without_sessions_gives_targets():
    owners = np.arange(40).repeat(6)
    domains = np.where(owners < 20, "books", "calls")
    sessions = np.where(owners < 20, np.arange(240) % 2, "")
    labels = Labels.of(
        list(map(str, range(240))), "test", speakers=owners, sessions=sessions, domains=domains
    )
    drawn = fastfa.draw_trials(labels)
    assert (domains[drawn.enrol] == domains[drawn.test]).all()
    for fold in draw_folds(Utterances.undamaged(labels), assign_folds(labels, 0), 0):
        clean = fold.kinds == Kind.CLEAN
        left, right = fold.rows[fold.left[clean]], fold.rows[fold.right[clean]]
        assert (domains[left] == domains[right]).all()
        targets = domains[left][fold.is_target[clean]].tolist()
        assert (targets.count("books"), targets.count("calls")) == (5 * 9, 5 * 15)


def test_knowing_the_domains_keeps_ratios_honest_in_a_new_one(rng):
    training = Vectors.join(people(rng, 40, shift=0.9, name=name) for name in "abcd")
    aware = Verifier(scoring="plda").fit(training)
    blind = Verifier(scoring="plda").fit(training.relabelled(domains=[""] * len(training)))
    assert [name for name in aware.scorer_.held_out if "domain" in name] == [
        f"domain {name}" for name in "abcd"
    ]
    new = people(rng, 100, shift=0.9)
    trials = fastfa.draw_trials(new)
    costs = [fastfa.cllr(x.score(new, trials), trials.is_target) for x in (aware, blind)]
    assert costs[0] < 0.75 * costs[1]
    ratios, raw = (aware.score(new, trials, raw=raw) for raw in (False, True))
    assert (np.diff(ratios[np.argsort(raw)]) >= 0).all()


@pytest.mark.parametrize("each", [1, 3])
def test_a_gallery_learns_that_its_strangers_sound_alike(rng, one_domain, each):
    everyone = people(rng, 120, shift=1.3, noise=0.5)
    speakers, take = np.arange(120).repeat(6), np.arange(720) % 6
    gallery = fastfa.Gallery(one_domain).add(everyone.subset((speakers < 30) & (take < each)))
    tests = everyone.subset(take >= 3)
    truth, is_known = np.array(tests.labels.speakers), speakers[take >= 3] < 30
    names = np.array([answer.speaker or "" for answer in gallery.identify(tests)])
    unaided = one_domain.score_matrix(everyone.subset((speakers < 30) & (take == 0)), tests)
    assert np.mean(unaided.max(axis=0)[~is_known] > np.log(30 / 4)) > 0.5
    assert np.mean(names[~is_known] != "") < 0.2
    assert np.mean((names == truth)[is_known]) > 0.7


def test_a_name_needs_a_probability_over_a_half(rng, one_domain):
    voice = rng.normal(size=DIM)
    alike = Vectors(voice + 0.01 * rng.normal(size=(3, DIM)), speakers=["Ann", "Bea", "Cat"])
    (answer,) = fastfa.Gallery(one_domain).add(alike).identify(Vectors([voice]), prior=1)
    assert answer.speaker is None
    assert list(answer.speakers.values()) == pytest.approx([1 / 3] * 3, abs=0.05)


@pytest.mark.parametrize("shift", [0, 1.3])
def test_clustering_takes_its_scale_from_the_collection(rng, one_domain, shift):
    everyone = people(rng, 40, shift=shift, noise=0.4)
    assert len(set(fastfa.cluster(one_domain, everyone).values())) == pytest.approx(40, abs=2)


def test_recalibration_is_bounded_by_its_own_trials_and_says_what_it_is_worth(
    voices, trained, tmp_path, cli, caplog
):
    dev = write_corpus(tmp_path / "dev", 12, sessions=1, recordings=4, seconds=2, random_state=5)
    report = cli("recalibrate", voices / "model.npz", dev, "-o", tmp_path / "new.npz")
    for phrase in ("calibrated on 12 new speakers", "before: EER", "after: EER"):
        assert phrase in report
    assert "too few speakers with several sessions" in caplog.text
    strangers = np.count_nonzero(~fastfa.draw_trials(fastfa.Corpus.read(dev)).is_target)
    assert trained.score_matrix(dev).max() > np.log(strangers)
    assert fastfa.load(tmp_path / "new.npz").score_matrix(dev).max() < np.log(strangers)


def test_the_json_of_verify_records_what_it_came_from(voices, trained, cli):
    files = [voices / "model.npz", *sorted((voices / "test").rglob("*.wav"))[:3]]
    report = json.loads(cli("verify", *files, "--json"))
    assert [report["model"], *report["enrol"]["files"], *report["test"]["files"]] == [
        {"path": str(x), "sha256": hashlib.sha256(x.read_bytes()).hexdigest()} for x in files
    ]
    assert report["version"] == fastfa.__version__


def test_a_small_gallery_does_not_raise_the_ratios_of_strangers(rng, one_domain):
    everyone = people(rng, 300, each=1)
    named = []
    for first in range(0, 60, 3):
        known = everyone.subset(range(first, first + 3))
        answers = fastfa.Gallery(one_domain).add(known).identify(everyone.subset(range(60, 300)))
        named += [answer.speaker is not None for answer in answers]
    assert np.mean(named) < 0.08


def test_strangers_keep_one_sex_when_each_speaker_is_a_domain():
    owners = np.arange(8).repeat(3)
    sexes = np.where(owners % 2, "f", "m")
    labels = Labels.of(list(map(str, range(24))), "x", speakers=owners, domains=owners, sexes=sexes)
    drawn = fastfa.draw_trials(labels)
    assert np.count_nonzero(~drawn.is_target) == 2 * 6 * 9
    assert (sexes[drawn.enrol] == sexes[drawn.test]).all()


def test_a_speaker_in_two_domains_is_named(rng, caplog):
    labels = people(rng, 14).relabelled(domains=["b"] + ["a"] * 83).labels
    assign_folds(labels, 0)
    assert "has p0 in several domains" in caplog.text


def test_recalibration_by_condition_needs_the_seconds_of_speech(voices):
    model = fastfa.load("starter")
    vectors = model.embed(voices / "test")
    extras = {k: x for k, x in vectors.arrays.items() if k not in ("vectors", "seconds")}
    bare = Vectors(vectors.vectors, vectors.ids, speakers=vectors.labels.speakers, extras=extras)
    with pytest.raises(fastfa.FastfaError, match="needs the seconds of speech"):
        model.calibrate(bare)

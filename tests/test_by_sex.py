"""A system for each sex has the methods of any other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastfa
from fastfa import Corpus, FastfaError, SexDependentVerifier, Verifier
from fastfa.synthetic import write_corpus

HER, SHE, HIM, HE = "v1x000-0-0", "v1x002-1-0", "v1x001-0-0", "v1x001-1-0"
PAIRS = [(HER, SHE), (HIM, HE), (HER, HIM)]


@pytest.fixture(scope="module")
def model(voices, tmp_path_factory):
    path = tmp_path_factory.mktemp("by-sex") / "model"
    SexDependentVerifier(template=Verifier(components=8)).fit(voices / "train").save(path)
    return fastfa.load(path)


@pytest.fixture(scope="module")
def expected(model, voices):
    train = Corpus.read(voices / "train")
    women = Verifier(components=8).fit(train.subset(np.array(train.labels.sexes) == "f"))
    female, male = (system.score(voices / "test", PAIRS) for system in (women, model["m"]))
    return [female[0], male[1], (female[2] + male[2]) / 2]


def test_each_sex_is_scored_by_its_own_system(model, expected, voices, tmp_path):
    assert_allclose(model.score(voices / "test", PAIRS), expected, atol=1e-3)
    model.embed_to(tmp_path / "v.npz", voices / "test")
    assert_allclose(model.score(tmp_path / "v.npz", PAIRS), expected, atol=1e-3)
    model.embed_to(tmp_path / "v.ark", voices / "test")
    assert_allclose(model.score(tmp_path / "v.ark", PAIRS), expected, atol=1e-3)


def test_its_matrix_and_branches_agree_with_its_list(model, expected, voices):
    test = model.embed(voices / "test")
    left, right = (test.labels.index.rows(side, "") for side in zip(*PAIRS, strict=True))
    assert_allclose(model.score_matrix(test)[left, right], expected, atol=1e-3)
    raw = model.score(test, PAIRS, raw=True)
    branches = np.array(list(model.score_branches(test, PAIRS).values()))
    assert model["f"].scorer_.weights @ branches[:, 0] == pytest.approx(raw[0])
    assert model["m"].scorer_.weights @ branches[:, 1] == pytest.approx(raw[1])


def test_verify_takes_the_sex_or_judges_it(model, expected, voices):
    files = {path.stem: path for path in (voices / "test").rglob("*.wav")}
    scores = [model.verify(files[a], files[b]).score for a, b in PAIRS]
    assert_allclose(scores, expected, atol=1e-3)
    as_a_man = model["m"].verify(files[HER], files[SHE]).score
    assert model.verify(files[HER], files[SHE], sex="male").score == pytest.approx(as_a_man)


def test_it_is_recalibrated_adapted_and_retrained_by_sex(model, expected, voices, tmp_path):
    dev = model.embed(write_corpus(tmp_path, 24, recordings=2, seconds=1, random_state=2))
    adapted = model.adapted(dev)
    assert (model.calibrated, adapted.calibrated) == (True, False)
    assert adapted.calibrate(dev).calibrated
    assert not np.allclose(adapted.score(voices / "test", PAIRS), expected, atol=0.01)

    again = SexDependentVerifier().fit(model.embed(voices / "train"), extractor=model)
    expected = model.score_branches(voices / "test", PAIRS)["ivector-clean"]
    assert_allclose(again.score(voices / "test", PAIRS, raw=True), expected, atol=0.01)


def test_it_lacks_no_method():
    methods = {name for name in dir(Verifier) if callable(getattr(Verifier, name))}
    constructors = {"from_kaldi", "from_pyannote", "cosine"}
    assert {x for x in methods if x[0] != "_"} - set(dir(SexDependentVerifier)) == constructors


def test_it_exports_each_sex_and_diarises(model, voices, tmp_path):
    template = Verifier(components=8, augment=False, profile=False)
    plain = SexDependentVerifier(template=template).fit(voices / "train")
    plain.export(tmp_path, "kaldi")
    plain["m"].export(tmp_path / "men", "kaldi")
    assert (tmp_path / "m/plda").read_bytes() == (tmp_path / "men/plda").read_bytes()
    assert (tmp_path / "f/plda").read_bytes() != (tmp_path / "m/plda").read_bytes()

    her, him = (sorted((voices / "test" / name).rglob("*.wav")) for name in ("v1x000", "v1x001"))
    talk = np.concatenate([fastfa.read_audio(path)[0] for path in her + him])
    turns = fastfa.diarise(model, (talk, 16000), speakers=2)
    assert turns[0].speaker != turns[-1].speaker


def test_systems_on_one_extractor_take_its_vectors_and_need_the_sex(voices, trained):
    model = SexDependentVerifier().fit(trained.embed(voices / "train"), extractor=trained)
    from_audio = model.score(voices / "test", PAIRS)
    assert_allclose(model.score(trained.embed(voices / "test"), PAIRS), from_audio, atol=1e-4)
    with pytest.raises(FastfaError, match="give their `sex`"):
        model.verify(*sorted((voices / "test").rglob("*.wav"))[:2])


def test_loose_files_are_enrolled_and_identified(model, voices, tmp_path, cli):
    her, him = (sorted((voices / "test" / name).rglob("*.wav")) for name in ("v1x000", "v1x001"))
    model.save(path := tmp_path / "model")
    cli("enrol", path, *her[:3], "--name", "Ann", "-o", tmp_path / "g")
    cli("enrol", path, *him[:3], "--name", "Bob", "--sex", "m", "-o", tmp_path / "g")
    gallery = fastfa.Gallery.load(tmp_path / "g", model)
    assert gallery["Ann"].labels.sexes == ["f"] * 3
    assert [x.speaker for x in gallery.identify([her[1], him[1]])] == ["Ann", "Bob"]

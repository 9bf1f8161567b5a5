"""The default system on the LibriSpeech cut in ../shared."""

import pytest

import fastfa


@pytest.fixture(scope="module")
def libri(shared):
    return shared / "corpora/libri"


@pytest.fixture(scope="module")
def model(libri):
    return fastfa.Verifier().fit(libri / "train")


def test_unseen_speakers_get_accurate_and_calibrated_ratios(libri, model):
    trials = fastfa.Trials.read(libri / "eval.trials")
    results = fastfa.evaluate(model.score(libri / "eval", trials), trials.is_target)
    assert results["eer"] < 0.0896  # Kaldi's
    assert results["cllr"] < results["min_cllr"] + 0.07

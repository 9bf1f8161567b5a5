"""scikit-learn's contract."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline

import fastfa
import sampling
from fastfa import LDA, PLDA, FastfaError, VectorBackend, Verifier
from fastfa.estimator import Estimator, learned_values

PUBLIC = [getattr(fastfa, name) for name in fastfa.__all__]
STAGES = [x for x in PUBLIC if isinstance(x, type) and issubclass(x, Estimator)]


@pytest.fixture
def data(rng):
    """Speakers differ in 3 of 24 dimensions."""
    return sampling.speakers(rng, [5] * 60, np.diag([6.0] * 3 + [1e-3] * 21), np.eye(24))


@pytest.mark.parametrize("kind", STAGES, ids=lambda kind: kind.__name__)
def test_every_stage_is_cloned_and_pickled_with_its_options(kind):
    stage = kind("a", None, VectorBackend()) if kind is fastfa.Branch else kind()
    for copy in (clone(stage), fastfa.clone(stage), pickle.loads(pickle.dumps(stage))):
        assert copy is not stage
        assert repr(copy.get_params()) == repr(stage.get_params())
    with pytest.raises(FastfaError, match="no option 'colour'"):
        stage.set_params(colour=1)


def test_a_clone_is_untrained(data):
    backend = VectorBackend(reduction=LDA(dim=3)).fit(*data)
    assert repr(clone(backend)) == "VectorBackend(reduction=LDA(dim=3))"
    with pytest.raises(fastfa.NotFittedError):
        clone(backend).transform(data[0])


def test_a_pipeline_is_its_steps_in_turn(data):
    x, speakers = data
    steps = [("white", fastfa.Whitener()), ("lda", LDA(dim=3)), ("plda", PLDA())]
    y = fastfa.Whitener().fit(x).transform(x)
    y = LDA(dim=3).fit(y, speakers).transform(y)
    assert_allclose(
        Pipeline(steps).fit(x, speakers).transform(x), PLDA().fit(y, speakers).transform(y)
    )


@pytest.mark.parametrize(
    ("estimator", "option"),
    [
        (VectorBackend(reduction=LDA()), "reduction__dim"),
        (Verifier(reduction="lda", calibration=False), "dim"),
        (Pipeline([("lda", LDA()), ("plda", PLDA())]), "lda__dim"),
    ],
    ids=["back end", "verifier", "pipeline"],
)
def test_a_grid_search_finds_the_true_dimension(data, estimator, option):
    x, speakers = data
    folds = {"scoring": fastfa.negative_eer, "cv": GroupKFold(3), "error_score": "raise"}
    search = GridSearchCV(estimator, {option: [1, 3]}, **folds).fit(x, speakers, groups=speakers)
    assert search.best_params_ == {option: 3}


def test_a_grid_search_on_audio_files(voices):
    paths = sorted((voices / "train").rglob("*.wav"))
    speakers = [path.stem.split("-")[0] for path in paths]
    folds = {"scoring": fastfa.negative_eer, "cv": GroupKFold(2), "error_score": "raise"}
    search = GridSearchCV(Verifier(components=4, calibration=False), {"rank": [1, 12]}, **folds)
    assert search.fit(paths, speakers, groups=speakers).best_params_ == {"rank": 12}


def test_fit_leaves_its_arguments_untrained(voices):
    backend = VectorBackend(reduction=LDA(dim=3))
    embedding, front_end = fastfa.TotalVariability(rank=5), fastfa.FrontEnd()
    branches = [fastfa.Branch("a", embedding, backend)]
    Verifier(components=4, front_end=front_end, branches=branches).fit(voices / "train")
    backend.fit(np.random.default_rng(0).normal(size=(60, 5)), np.arange(60) % 10)
    assert not any(map(learned_values, [embedding, backend.reduction, backend.plda]))
    assert front_end.sample_rate is None


def test_setting_an_attribute_deletes_no_other(data):
    plda = PLDA().fit(*data)
    before = plda.score(data[0], data[0])
    plda.note = "mine"
    plda.iterations = 3
    plda.mean_ = plda.mean_.copy()
    assert plda.note == "mine"
    assert_array_equal(plda.score(data[0], data[0]), before)


def test_reprs_are_short(voices, trained, trials):
    corpus, extractor = fastfa.Corpus.read(voices / "train"), trained.extractor_
    stats = extractor.ubm.stats(list(extractor.frames(corpus)))
    things = [corpus, corpus.labels, trials, trained, trained.embed(corpus), trained.scorer_]
    things += [stats, extractor, extractor.ubm, *trained.scorer_.branches]
    assert [repr(thing)[:200] for thing in things if len(repr(thing)) > 160] == []


def test_options_within_branches_are_reached_and_a_refused_one_changes_nothing():
    model = Verifier(branches=[fastfa.Branch("a", fastfa.TotalVariability(), VectorBackend())])
    model = clone(model).set_params(branches__a__embedding__rank=7, calibration=False)
    with pytest.raises(FastfaError, match="`rank` must be"):
        model.set_params(branches__a__embedding__rank=-1)
    assert (
        model.get_params()["branches__a__embedding__rank"] == model.branches[0].embedding.rank == 7
    )


def test_an_extractor_is_a_step_before_any_classifier(voices):
    train, test = (fastfa.Corpus.read(voices / part) for part in ("train", "test"))
    steps = [
        ("ivectors", Verifier(components=8, extractor_only=True, augment=False)),
        ("sex", LogisticRegression()),
    ]
    paths = [[x.path for x in corpus.recordings] for corpus in (train, test)]
    extractor = Verifier(components=8, extractor_only=True, augment=False).fit(train)
    classifier = LogisticRegression().fit(extractor.embed(train).vectors, train.labels.sexes)
    got = Pipeline(steps).fit(paths[0], train.labels.sexes).predict_proba(paths[1])
    assert_allclose(got, classifier.predict_proba(extractor.embed(test).vectors), atol=1e-6)


@pytest.mark.parametrize(
    "stage", [fastfa.Whitener(), LDA(), PLDA(), VectorBackend(), fastfa.ShrunkPLDA(), Verifier()]
)
def test_scikit_learns_names_for_the_data(stage, rng):
    y = np.arange(15).repeat(6)
    x = rng.normal(size=(15, 9))[y] + rng.normal(size=(90, 9))
    assert not hasattr(stage, "n_features_in_")
    assert clone(stage).fit(x, y=y).n_features_in_ == clone(stage).fit(X=x, y=y).n_features_in_ == 9

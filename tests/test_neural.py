"""A back end for other programs' embeddings: never worse than the cosine, and a PLDA if need be."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import fastfa
import naive
import sampling
from fastfa import Chunks, Embedded, FastfaError, ShrunkPLDA, Vectors, Verifier, length_normalise


def voices(rng, count, each=8, dim=64, spread=0.8, noise=1.0, first=0):
    """Spherical speakers, as a margin loss leaves them, unless each axis has its own noise."""
    speakers = np.arange(count).repeat(each)
    x = spread * rng.normal(size=(count, dim))[speakers]
    return Vectors(x + noise * rng.normal(size=x.shape), speakers=speakers + first)


def result(model, test, metric=fastfa.eer, **options):
    trials = fastfa.draw_trials(test, 3000, 20_000)
    return metric(model.score(test, trials, **options), trials.is_target)


def test_the_far_end_is_the_cosine(rng):
    train, x = voices(rng, 30, noise=np.geomspace(3, 0.3, 64)), rng.normal(size=(20, 64))
    backend = ShrunkPLDA(within=1, between=1, centre=False).fit(train, train.labels.speakers)
    cosines = length_normalise(x) @ length_normalise(x).T
    assert np.corrcoef(backend.score_matrix(x, x).ravel(), cosines.ravel())[0, 1] > 1 - 1e-9
    assert backend.describe() == "cosine (as a PLDA)"


def test_the_near_end_recovers_the_covariances(rng):
    between, within = np.diag(np.linspace(2, 0.5, 40)), np.diag(np.geomspace(0.5, 2, 40))
    x, speakers = sampling.speakers(rng, [2, 6] * 3000, between, within)
    backend = ShrunkPLDA(within=0, between=0, centre=True).fit(x + 5, speakers)
    assert_allclose(backend.mean_, 5, atol=0.1)
    ratios = np.sort(np.diag(between) / np.diag(within))[::-1]
    assert_allclose(backend.comparison.between, ratios, rtol=0.12)


def test_few_spherical_speakers_give_no_worse_than_the_cosine(rng):
    test = voices(rng, 200, dim=128, spread=0.6)
    model = Verifier().fit(voices(rng, 24, 20, dim=128, spread=0.6))
    assert result(model, test) < 1.05 * result(Verifier.cosine(), test)
    assert result(model, test, fastfa.cllr) < result(model, test, fastfa.min_cllr) + 0.03
    assert np.abs(model.score_matrix(test)).max() < 9  # as much as 24 speakers vouch for


def test_many_speakers_with_nuisance_match_a_full_plda(rng):
    options = {"spread": 0.4, "noise": np.geomspace(4, 0.3, 64)}
    train, test = voices(rng, 2000, 5, **options), voices(rng, 300, **options)
    model = Verifier().fit(train)
    assert "PLDA shrunk by 0 within" in model.describe()
    assert result(model, test) < 1.05 * result(Verifier(scoring="plda").fit(train), test)


def test_a_fold_by_subtraction_is_a_fold_trained_without_its_speakers(rng):
    train = voices(rng, 400, noise=np.geomspace(2, 0.5, 64))
    x, speakers, rows = train.vectors, train.labels.speaker_codes(), np.arange(3200)
    chunks = Chunks.of([Embedded(x[part], rows=part) for part in np.array_split(rows, 7)])
    backend, held_out = ShrunkPLDA(within=0.3, between=0.5, centre=True), speakers % 4 == 0
    (fold,) = backend.fit_folds(chunks, speakers, rows, [held_out])
    direct = fastfa.clone(backend).fit(x[~held_out], speakers[~held_out])
    got, expected, whole = (
        b.score_matrix(x[held_out], x[held_out]) for b in (fold, direct, backend)
    )
    assert np.abs(got - expected).mean() < 0.1 * np.abs(whole - expected).mean()


def test_the_cosine_needs_no_training_and_is_calibrated_on_request(rng, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test, cohort = voices(rng, 40), voices(rng, 30)
    for name, vectors in {"test": test, "cohort": cohort, "dev": voices(rng, 100)}.items():
        vectors.write(f"{name}.npz")
    Vectors(test.vectors).write("unlabelled.npz")
    (trials := fastfa.draw_trials(test)).write("trials")
    units, others = length_normalise(test.vectors), length_normalise(cohort.vectors)
    cosines = np.sum(units[trials.enrol] * units[trials.test], axis=1)

    def scores(model, *options):
        cli("score", model, "test.npz", "trials", "-o", "scores", *options)
        return fastfa.read_scores("scores", trials)

    cli("train", "unlabelled.npz", "--scoring", "cosine", "-o", "trained")
    assert_allclose([scores("cosine"), scores("trained")], [cosines] * 2, atol=1e-5)
    moments = fastfa.cohort_moments(units @ others.T, 24)
    normalised = fastfa.normalise_scores(cosines, moments[trials.enrol], moments[trials.test])
    assert_allclose(scores("cosine", "--cohort", "cohort.npz", "--top", 24), normalised, atol=1e-3)

    assert "cosine, calibrated" in cli("recalibrate", "cosine", "dev.npz", "-o", "ratios")
    found = fastfa.evaluate(scores("ratios"), trials.is_target)
    assert found["cllr"] < found["min_cllr"] + 0.02
    said = cli("recalibrate", "cosine", "dev.npz", "--cohort", "cohort.npz", "-o", "both")
    assert "calibrated with AS-norm" in said
    assert (np.diff(scores("both")[np.argsort(normalised)]) > -1e-3).all()

    np.save("a.npy", test.vectors[0])
    np.save("b.npy", test.vectors[1:2])
    got = json.loads(cli("verify", "cosine", "a.npy", "b.npy", "--json"))
    assert got["score"] == pytest.approx(units[0] @ units[1])
    with pytest.raises(FastfaError, match="64 and of 5 dimensions"):
        Verifier.cosine().verify(units[0], units[1, :5])


@pytest.fixture(scope="module")
def plda():
    return Verifier(scoring="plda").fit(voices(np.random.default_rng(1), 500, spread=0.6))


@pytest.mark.parametrize("labelled", [False, True])
def test_adapting_to_a_few_speakers_does_no_harm(rng, plda, labelled):
    few, test = voices(rng, 5, 60, spread=0.6), voices(rng, 200, spread=0.6)
    data = few if labelled else few.vectors
    assert result(plda.adapted(data), test) < 1.01 * result(plda, test)
    assert result(plda.adapted(data, within=0.3), test) > 1.04 * result(plda, test)


def test_adaptation_learns_a_new_channel_and_more_with_labels(rng, plda):
    channel, shift = 0.6 * rng.normal(size=(6, 64)), rng.normal(size=64)

    def there(count):
        old = voices(rng, count, spread=0.6)
        x = old.vectors + shift + rng.normal(size=(len(old), 6)) @ channel
        return Vectors(x, speakers=old.labels.speakers)

    pool, test = there(150), there(200)
    before, blind, told = (
        result(x, test) for x in (plda, plda.adapted(pool.vectors), plda.adapted(pool))
    )
    assert told < 0.9 * blind
    assert blind < 0.85 * before


def through_pyannote(folder, x):
    """The vectors and variances that pyannote's VBx gets from a folder."""
    first, second = np.load(folder / "xvec_transform.npz"), np.load(folder / "plda.npz")
    size, reduced = first["lda"].shape
    y = size**0.5 * length_normalise(x - first["mean1"]) @ first["lda"] - first["mean2"]
    rows = second["tr"]
    covariances = (
        linalg.inv(rows.T @ np.diag(1 / v) @ rows) for v in (second["psi"], np.ones(reduced))
    )
    variances, axes = linalg.eigh(*covariances)
    return (reduced**0.5 * length_normalise(y) - second["mu"]) @ axes[:, ::-1], variances[::-1]


@pytest.mark.parametrize(
    ("noise", "options"),
    [(1, {}), (np.geomspace(3, 0.3, 64), {}), (1, {"reduction": "lda", "dim": 20})],
)
def test_an_exported_folder_gives_our_vectors(rng, tmp_path, cli, noise, options):
    model, x = Verifier(**options).fit(voices(rng, 80, noise=noise)), voices(rng, 3).vectors
    model.save(tmp_path / "model")
    cli("export", tmp_path / "model", "--to", "pyannote", "-o", tmp_path / "plda")
    backend, (theirs, variances) = (
        model.scorer_.branches[0].backend,
        through_pyannote(tmp_path / "plda", x),
    )
    ours = backend.transform(x)
    theirs = theirs[:, : ours.shape[1]]
    assert_allclose(theirs * (np.sign(theirs[0] * ours[0]) if options else 1), ours, atol=2e-3)
    assert_allclose(variances[: ours.shape[1]], backend.comparison.between, rtol=1e-4)
    again = Verifier.from_pyannote(tmp_path)
    assert_allclose(again.score_matrix(x), model.score_matrix(x, raw=True), atol=1e-3)


def test_the_imported_sample_gives_pyannotes_vectors(shared, tmp_path, cli):
    folder = shared / "formats/vbx/ResNet101_16kHz"
    cli("import-pyannote", folder, "-o", tmp_path / "model")
    model = fastfa.load(tmp_path / "model")
    x = Vectors.read(shared / "formats/vbx/exp/ES2005a.ark").vectors[::100]
    theirs, variances = through_pyannote(folder, x)
    assert_allclose(model.scorer_.branches[0].backend.transform(x), theirs, atol=1e-4)
    expected = naive.plda_ratio(
        theirs[:1], theirs[1], np.zeros(128), np.diag(variances), np.eye(128)
    )
    assert model.verify(x[0], x[1]).score == pytest.approx(expected, abs=1e-3)


def test_what_cannot_be_exchanged_is_named(trained, tmp_path):
    with pytest.raises(FastfaError, match=r"should be a folder with xvec_transform\.npz"):
        Verifier.from_pyannote(tmp_path)
    for model, message in {trained: "fuses 2 back ends", Verifier.cosine(): "train a PLDA"}.items():
        with pytest.raises(FastfaError, match=message):
            model.export(tmp_path, "pyannote")


def test_vectors_of_another_scale_or_size_are_refused(rng, plda):
    test = voices(rng, 20, spread=0.6)
    with pytest.raises(FastfaError, match="lengths near 1, and this model's had"):
        plda.score_matrix(length_normalise(test.vectors))
    cosine = Verifier.cosine().calibrate(test)
    assert_allclose(cosine.score_matrix(100 * test.vectors), cosine.score_matrix(test))
    with pytest.raises(FastfaError, match=r"this model takes \(64,\)"):
        cosine.score_matrix(test.vectors[:, :50])


def test_no_speaker_is_calibrated_against_themselves(rng):
    train, test = voices(rng, 80), voices(rng, 150)
    model = Verifier().fit(train, cohort=train)
    assert "AS-norm" in model.describe()
    assert result(model, test, fastfa.cllr) < result(model, test, fastfa.min_cllr) + 0.02
    for cohort in (train, train.vectors[::3]):
        with pytest.raises(FastfaError, match="normalised against themselves"):
            Verifier.cosine().calibrate(train, cohort=cohort)


def test_reversed_and_missing_labels_are_refused(rng):
    dev = voices(rng, 20)
    trials = fastfa.draw_trials(dev)
    with pytest.raises(FastfaError, match="labels are reversed"):
        Verifier.cosine().calibrate(
            dev, fastfa.Trials(dev.ids, trials.enrol, trials.test, ~trials.is_target)
        )
    with pytest.raises(FastfaError, match=r"1 recording.* have no speaker"):
        Verifier().fit(dev.vectors, [np.nan, *np.arange(159) // 8])


@pytest.mark.parametrize(("shift", "scale"), [(1, 1), (30, 1), (20_000, 1), (30, 1e-6), (-5, 1e9)])
def test_no_shift_or_scale_spoils_the_default(rng, shift, scale):
    sets = voices(rng, 100), voices(rng, 40)
    moved = [
        Vectors(np.float32(scale * (x.vectors + shift)), speakers=x.labels.speakers) for x in sets
    ]
    before, after = (result(Verifier().fit(x), y, fastfa.evaluate) for x, y in (sets, moved))
    assert after["eer"] < before["eer"] + 0.005
    assert after["cllr"] < before["cllr"] + 0.02


def test_unusable_vectors_are_skipped_in_recalibration(rng, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dev = voices(rng, 30)
    fastfa.draw_trials(dev).write("trials")
    values = dev.vectors.copy()
    values[3] = np.nan
    np.savez("dev.npz", ids=dev.ids, vectors=values, speakers=dev.labels.speakers)
    for options in ((), ("--trials", "trials")):
        command = "recalibrate", "cosine", "dev.npz", "-o", "model", *options
        assert "--skip-unusable" in cli(*command, fails=True)
        assert "cosine, calibrated" in cli(*command, "--skip-unusable")
    assert "--skip-unusable" not in cli("join", "dev.npz", "-o", "all.npz", fails=True)


def test_vectors_from_a_strange_channel_get_ratios_nearer_one(rng, caplog):
    def drawn(count, shift=0):
        speakers = np.arange(count).repeat(6)
        voices = 1 + rng.normal(size=(count, 64))
        return voices[speakers] + 0.7 * rng.normal(size=(6 * count, 64)) + shift, speakers

    def cllr(vectors, speakers):
        pairs = np.triu_indices(len(speakers), 1)
        return fastfa.cllr(model.score_matrix(vectors)[pairs], np.equal(*speakers[np.array(pairs)]))

    model = fastfa.Verifier().fit(*drawn(80))
    assert cllr(*drawn(40)) < 0.1
    assert "unlike" not in caplog.text
    strange = drawn(40, 1.5 * rng.normal(size=64))
    cautious = cllr(*strange)
    assert "unlike training's" in caplog.text
    assert model.verify(*strange[0][:2]).test.novelty > 1
    model.scorer_.calibration.familiarity_ = None
    assert cllr(*strange) > 2 * cautious

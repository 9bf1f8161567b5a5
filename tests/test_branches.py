"""Systems from lists of branches, and from the parts of other systems."""

import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfa
from fastfa import Branch, Corpus, FastfaError, TiedPLDA, TotalVariability, VectorBackend, Verifier
from fastfa.compute.checkpoint import fingerprint
from fastfa.inference import memory


@dataclass
class Offsets(fastfa.Embedding):
    """Each Gaussian's mean offset, less the training set's. It notes whom it was trained on."""

    relevance: float = 8.0

    def shape(self, components, dim):
        return (components * dim,)

    def fit_chunks(self, stats, ubm, speakers, resume):
        self.centre_ = 0.0
        parts = [self.transform(chunk) for chunk in stats.each()]
        self.centre_ = np.concatenate(parts).mean(axis=0)
        TRAINED_ON.append((len(parts), len(speakers)))
        return self

    def transform(self, stats):
        offsets = stats.f / (stats.n[..., None] + self.relevance)
        return offsets.reshape(len(stats), -1) - self.centre_


class Cosine(fastfa.Backend):
    def fit_chunks(self, data, speakers):
        return self

    def project(self, data):
        return fastfa.length_normalise(data.values)

    def matrix(self, models, tests):
        return models @ tests.T


TRAINED_ON = []


def test_flat_options_are_a_list_of_branches(voices, trials):
    flat = Verifier(components=8, embedding="ivector+lvm", rank=12, reduction="lda", dim=9)
    ivectors, local = TotalVariability(rank=12), fastfa.LocalVariability()
    backend = VectorBackend(reduction=fastfa.LDA(dim=9))
    branches = [
        Branch("ivector", ivectors, backend),
        Branch("ivector-clean", ivectors, backend, clean_only=True),
        Branch("lvm", local, TiedPLDA()),
        Branch("lvm-clean", local, TiedPLDA(), clean_only=True),
    ]
    listed = Verifier(components=8, branches=branches)
    assert_array_equal(
        *(x.fit(voices / "train").score(voices / "test", trials) for x in (flat, listed))
    )


def test_a_users_stages_get_streaming_calibration_and_fusion(voices, trials, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "BATCH", 32)
    TRAINED_ON.clear()
    branches = [
        Branch("ivector", TotalVariability(rank=12), VectorBackend()),
        Branch("offsets", Offsets(), Cosine()),
    ]
    model = Verifier(components=8, branches=branches).fit(voices / "train")
    chunks, items = zip(*TRAINED_ON, strict=True)
    assert items == (2 * 216, *[2 * 162] * 4)  # with their copies: whole, then without each fold
    assert min(chunks) > 10
    scores = model.score(voices / "test", trials)
    assert model.calibrated
    assert fastfa.cllr(scores, trials.is_target) < 0.6

    model.embed_to(tmp_path / "v.npz", voices / "test")
    vectors = fastfa.Vectors.read(tmp_path / "v.npz")
    assert_allclose(model.score(vectors, trials), scores, atol=1e-4)
    units = fastfa.length_normalise(vectors.arrays["offsets"])
    rows = vectors.labels.index.rows(trials.names, "")
    cosines = np.sum(units[rows[trials.enrol]] * units[rows[trials.test]], axis=1)
    assert_allclose(model.score_branches(vectors, trials)["offsets"], cosines, atol=1e-5)

    with pytest.raises(FastfaError, match=r"only fastfa's own stages.*test_branches\.Offsets"):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_branches_share_an_embedding_with_equal_options(voices, trials, tmp_path):
    backends = {"plda": VectorBackend(), "cosine": VectorBackend(plda=None)}
    branches = [Branch(name, TotalVariability(rank=12), x) for name, x in backends.items()]
    branches.append(Branch("small", TotalVariability(rank=4), VectorBackend()))
    model = Verifier(components=8, branches=branches).fit(voices / "train")
    assert list(model.extractor_.embeddings) == ["vectors", "small"]
    model.save(tmp_path / "model")
    loaded = fastfa.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert_array_equal(*(x.score(voices / "test", trials) for x in (model, loaded)))


def test_an_extractor_needs_no_speakers_and_takes_a_back_end_later(
    voices, trials, plain, tmp_path, cli
):
    (flat := tmp_path / "flat").mkdir()
    for path in (voices / "train").rglob("*.wav"):
        shutil.copy(path, flat)
    extractor, whole = tmp_path / "extractor", tmp_path / "whole"
    assert "--extractor-only" in cli("train", flat, "-o", extractor, fails=True)
    assert "no back end" in cli("train", flat, "-o", extractor, "--extractor-only", "--no-augment")
    got, expected = (x.embed(voices / "test").vectors for x in (fastfa.load(extractor), plain))
    assert_allclose(got @ got.T, expected @ expected.T, atol=0.2)  # equal up to a rotation
    score = "score", extractor, voices / "test", voices / "trials", "-o", tmp_path / "scores"
    assert "only an extractor" in cli(*score, fails=True)

    cli("train", voices / "train", "--extractor", extractor, "-o", whole, "--no-augment")
    raw = [x.score(voices / "test", trials, raw=True) for x in (fastfa.load(whole), plain)]
    assert_allclose(*raw, atol=0.1)
    assert "is an input" in cli(
        "train", voices / "train", "--extractor", whole, "-o", whole, fails=True
    )


def test_a_new_back_end_takes_audio_or_the_extractors_vectors(voices, trials, trained):
    sources = voices / "train", trained.embed(voices / "train")
    options = {"reduction": "lda", "dim": 9, "augment": False}
    models = [Verifier(**options).fit(x, extractor=trained) for x in sources]
    assert models[0].extractor_ is trained.extractor_
    assert "LDA to 9" in models[0].describe()
    assert_allclose(*(model.score(voices / "test", trials) for model in models), atol=1e-4)


def test_a_given_ubm_is_kept_with_its_front_end(voices, trials, tmp_path, cli):
    options = {"components": 8, "front_end": fastfa.FrontEnd(cepstra=12)}
    first = Verifier(**options, extractor_only=True, rank=3).fit(voices / "train")
    first.save(tmp_path / "first")
    cli(
        "train",
        voices / "train",
        "--ubm",
        tmp_path / "first",
        "--rank",
        9,
        "-o",
        tmp_path / "second",
    )
    models = fastfa.load(tmp_path / "second"), Verifier(**options, rank=9).fit(voices / "train")
    assert_array_equal(*(model.score(voices / "test", trials) for model in models))
    with pytest.raises(FastfaError, match="UBM has 36 features, and the front end 57"):
        Verifier().fit(voices / "train", ubm=first.extractor_.ubm)


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({"channel_rank": 3, "shrinkage": 0.5}, "shrinkage"),
        ({"dim": 5}, "dim"),
        ({"reduction": "lda", "alpha": 0.5}, "alpha"),
        ({"scoring": "cosine", "speaker_rank": 4}, "speaker_rank"),
        ({"lvm_rank": 4}, "lvm_rank"),
        ({"embedding": "lvm", "lvm_backend": "tied", "reduction": "lda"}, "reduction"),
        ({"embedding": "lvm", "rank": 5, "lvm_rank": 4}, "rank"),
        ({"extractor_only": True, "reduction": "lda"}, "reduction"),
        ({"branches": [Branch("a", TotalVariability(), VectorBackend())], "rank": 4}, "rank"),
    ],
    ids=str,
)
def test_an_option_that_nothing_uses_is_refused(voices, options, unused):
    with pytest.raises(FastfaError, match=f"`{unused}` would have no effect"):
        Verifier(**options).fit(voices / "train")


def test_options_for_given_parts_are_refused(voices, trained):
    for options, given in [
        ({"components": 4}, {"ubm": trained}),
        ({"rank": 4}, {"extractor": trained}),
        ({}, {"ubm": trained, "extractor": trained}),
    ]:
        with pytest.raises(FastfaError, match="would have no effect"):
            Verifier(**options).fit(voices / "train", **given)


def test_files_arrays_and_corpora_give_the_same_vectors(voices, trained):
    corpus = Corpus.read(voices / "test").subset(range(5))
    paths = [voices / "test" / name for name in corpus.ids]
    pairs = [fastfa.read_audio(path) for path in paths]
    expected = trained.embed(corpus).vectors
    for vectors in (trained.embed(paths), trained.embed(pairs), trained.enrol(paths)):
        assert_array_equal(vectors.vectors, expected)


def test_different_embeddings_are_never_merged(voices):
    def variant(sign):
        class Variant(Offsets):
            def transform(self, stats):
                return sign * super().transform(stats)

        return Variant()

    embeddings = (
        variant(1),
        variant(-1),
        TotalVariability(rank=3, random_state=1),
        TotalVariability(rank=3),
    )
    branches = [Branch(f"b{k}", x, Cosine()) for k, x in enumerate(embeddings)]
    model = Verifier(components=2, branches=branches, calibration=False).fit(voices / "train")
    assert len(model.extractor_.embeddings) == 4


def test_a_subclass_is_trained_by_its_own_method(voices):
    class Mine(TotalVariability):
        def fit_chunks(self, stats, ubm, speakers, resume):
            TRAINED_ON.append(len(speakers))
            super().fit_chunks(stats, ubm, speakers, resume)

    TRAINED_ON.clear()
    Verifier(components=2, augment=False, branches=[Branch("a", Mine(rank=3), Cosine())]).fit(
        voices / "train"
    )
    assert len(TRAINED_ON) == 5


def test_mistakes_in_a_stage_are_named():
    with pytest.raises(FastfaError, match=r"Backend needs the method\(s\) project, matrix"):
        Branch("a", None, fastfa.Backend())
    with pytest.raises(FastfaError, match="must be one of refit, none, not 'Refit'"):
        type("Mine", (fastfa.Embedding,), {"holding_out": "Refit"})
    with pytest.raises(FastfaError, match=r"must add with \+"):
        fastfa.Chunks.of([1]).sum(lambda chunk, total: (chunk, chunk))


def test_an_edited_stage_does_not_resume_the_old_ones_work():
    methods = [
        lambda self, stats: stats.n + 1,
        lambda self, stats: stats.n + 1,
        lambda self, stats: stats.n + 2,
    ]
    first, same, edited = (
        fingerprint(type("Mine", (Offsets,), {"transform": x})()) for x in methods
    )
    assert first == same != edited


def test_one_embedding_is_chosen_from_a_fused_extractor(voices):
    fused = Verifier(components=4, embedding="ivector+lvm", extractor_only=True)
    fused.fit(voices / "train")
    for embedding, names in {
        None: "ivector lvm",
        "ivector": "ivector",
        "lvm": "lvm profile",
    }.items():
        model = Verifier(embedding=embedding, augment=False).fit(voices / "train", extractor=fused)
        assert model.branch_names == names.split()


@dataclass
class LongTermSpectrum(fastfa.SampleEmbedding):
    def shape(self, components, dim):
        return (19,)

    def embed(self, samples, rate):
        return fastfa.mfcc(samples / samples.std(), rate, cepstra=20)[:, 1:].mean(axis=0)


def test_an_embedding_of_samples_needs_no_ubm(voices, trials):
    branches = [Branch("spectrum", LongTermSpectrum(), VectorBackend())]
    front_end = fastfa.FrontEnd(detector="off")
    model = Verifier(branches=branches, front_end=front_end).fit(voices / "train")
    assert (model.extractor_.ubm, model.calibrated) == (None, True)
    assert fastfa.eer(model.score(voices / "test", trials), trials.is_target) < 0.3
    path = min((voices / "test").rglob("*.wav"))
    expected = LongTermSpectrum().embed(*fastfa.read_audio(path))
    assert_allclose(model.embed([path]).vectors[0], expected, atol=0.05)

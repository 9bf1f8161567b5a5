"""A neural network as the embedding, on tiny graphs."""

import pickle
import shutil
import subprocess
from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

import fastfa
from fastfa import FastfaError, FrontEnd, Network, Verifier
from fastfa.embeddings.network.inputs import network_input
from fastfa.io.kaldi.archives import read_ark
from fastfa.synthetic import Voice, write_corpus

SIZE = 40


def tiny_model(shape=("B", "T", 80), **metadata):
    """The mean over time of a layer on frames or, for a waveform, on 80 samples at a time."""
    rng, nodes = np.random.default_rng(0), []
    constants = {"w": rng.normal(size=(80, SIZE)).astype(np.float32)}
    if shape[-1] == "N":
        constants |= {"s": np.array([1, 1, -1]), "w": constants["w"].T[:, None].copy()}
        nodes += [("Reshape", ["x", "s"], "r", {}), ("Conv", ["r", "w"], "h", {"strides": [80]})]
    else:
        nodes += [("MatMul", ["x", "w"], "m", {}), ("Transpose", ["m"], "h", {"perm": [0, 2, 1]})]
    nodes += [("Abs", ["h"], "a", {}), ("ReduceMean", ["a"], "y", {"axes": [2], "keepdims": 0})]
    graph = helper.make_graph(
        [
            helper.make_node(op, ins, [out], doc_string="/home/ann", **x)
            for op, ins, out, x in nodes
        ],
        "tiny",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["B", SIZE])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata)
    return model


def saved(model, folder):
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return folder / "net.onnx"


def output_of(model, values):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values})[0][0]


@pytest.fixture
def speech(rng, tmp_path):
    soundfile.write(tmp_path / "a.wav", Voice.random(rng).speak(2, rng), 16000)
    return fastfa.read_audio(tmp_path / "a.wav")[0]


def embedded(tmp_path, model, kind):
    options = {"network": saved(model, tmp_path), "network_kind": kind, "extractor_only": True}
    verifier = Verifier(**options, front_end=FrontEnd(detector="check")).fit(tmp_path / "a.wav")
    return verifier.embed(tmp_path / "a.wav").vectors[0]


@pytest.mark.skipif(not shutil.which("compute-fbank-feats"), reason="Kaldi is absent")
@pytest.mark.parametrize(("kind", "window"), [("wespeaker", "hamming"), ("3d-speaker", "povey")])
def test_features_are_kaldis_and_vectors_are_onnxruntimes(speech, tmp_path, kind, window):
    (tmp_path / "wav.scp").write_text(f"a {tmp_path}/a.wav\n")
    options = "--num-mel-bins=80", "--dither=0", f"--window-type={window}"
    files = f"scp:{tmp_path}/wav.scp", f"ark:{tmp_path}/feats"
    subprocess.run(["compute-fbank-feats", *options, *files], check=True, capture_output=True)
    ((_, bands),) = read_ark(tmp_path / "feats")
    if kind == "3d-speaker":  # Kaldi's samples are 32,768 times as large, and its floor the same
        bands = np.maximum(bands - 2 * np.log(32768), np.log(np.finfo(np.float32).eps))
    expected = np.float32(bands - bands.mean(axis=0))
    assert_allclose(network_input(speech, 16000, kind), expected, atol=2e-3)
    model = tiny_model()
    assert_allclose(embedded(tmp_path, model, kind), output_of(model, expected[None]), rtol=1e-4)


@pytest.mark.parametrize("shape", [("B", "N"), ("B", 1, "N")])
def test_a_waveform_goes_in_as_it_is_at_any_rate(speech, tmp_path, shape):
    model = tiny_model(shape)
    expected = output_of(model, np.trim_zeros(speech).reshape(*[1] * (len(shape) - 1), -1))
    assert_allclose(embedded(tmp_path, model, "waveform"), expected, rtol=1e-4)
    soundfile.write(tmp_path / "a.wav", speech.repeat(3), 48000)
    assert_allclose(embedded(tmp_path, model, "waveform"), expected, rtol=0.15)


def test_long_speech_gets_the_mean_of_its_parts(tmp_path, rng):
    network = Network.read(saved(tiny_model(framework="wespeaker"), tmp_path))
    samples = rng.normal(0, 0.1, 60 * 16000).astype(np.float32)
    halves = [network.embed(half, 16000) for half in np.split(samples, 2)]
    copy = pickle.loads(pickle.dumps(network))
    assert_allclose(copy.embed(samples, 16000), np.mean(halves, axis=0), rtol=1e-5)


def with_outside_weights(model):
    inner = helper.make_graph([], "inner", [], [], [model.graph.initializer[0]])
    inner.initializer[0].external_data.add(key="location", value="weights")
    model.graph.node[0].attribute.append(helper.make_attribute("branch", inner))
    return model


def with_custom_operator(model):
    model.graph.node[2].domain = "org.example"
    return model


@pytest.mark.parametrize(
    ("model", "kind", "message"),
    [
        (tiny_model(), None, "does not say what it takes"),
        (tiny_model(framework="nemo"), "wespeaker", "'nemo', whose features"),
        (tiny_model(framework="3d-speaker"), "wespeaker", "is of the kind 3d-speaker"),
        (tiny_model(framework="wespeaker", normalize_samples="1"), None, "normalize_samples='1'"),
        (tiny_model(), "waveform", r"takes \(any, any, 80\)"),
        (tiny_model(("B", 200, 80)), "wespeaker", "dynamic length"),
        (with_outside_weights(tiny_model()), "wespeaker", "weights in other files"),
        (with_custom_operator(tiny_model()), "wespeaker", r"operator\(s\) org.example.Abs"),
        (onnx.ModelProto(), "wespeaker", "no ONNX file"),
    ],
    ids=range(9),
)
def test_a_doubtful_network_is_refused(tmp_path, model, kind, message):
    with pytest.raises(FastfaError, match=rf"net\.onnx.*{message}"):
        Network.read(saved(model, tmp_path), kind)


def test_a_damaged_file_is_refused_or_still_runs(tmp_path, rng):
    data, refused = tiny_model().SerializeToString(), 0
    for _ in range(200):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(-120, 260, 2)] = rng.integers(256, size=2)  # outside the weights
        (tmp_path / "net.onnx").write_bytes(damaged.tobytes())
        try:
            assert Network.read(tmp_path / "net.onnx", "wespeaker").size > 1
        except FastfaError:
            refused += 1
    assert refused > 100


def test_a_model_holds_its_network_and_does_every_task(voices, trials, tmp_path, cli):
    network, path = saved(tiny_model(framework="wespeaker"), tmp_path), tmp_path / "model"
    said = cli("train", voices / "train", "--network", network, "-o", path)
    assert "wespeaker network of 40" in said and "Gaussians" not in said
    assert "train --network" in cli(
        "embed", network, voices / "test", "-o", tmp_path / "v.npz", fails=True
    )
    network.unlink()
    assert b"/home/ann" not in path.read_bytes() and str(tmp_path).encode() not in path.read_bytes()
    model, files = fastfa.load(path), sorted((voices / "test").rglob("*.wav"))
    assert fastfa.cllr(model.score(voices / "test", trials), trials.is_target) < 0.95
    assert model.verify(*files[:2]).test.condition == "clean"
    assert len(fastfa.Gallery(model).add(voices / "test").identify(files[:3])) == 3
    assert len(fastfa.diarise(model, files[:2], link=True)) == 2

    graph = with_custom_operator(tiny_model()).SerializeToString()
    model.extractor_.embeddings["vectors"].graph = np.frombuffer(graph, np.int8)
    model.save(path)
    assert "custom operator" in cli("verify", path, *files[:2], fails=True)


def test_a_network_is_fused_with_ivectors_or_scored_by_cosine(voices, trials, tmp_path):
    network = saved(tiny_model(framework="3d-speaker"), tmp_path)
    fused = Verifier(network=network, embedding="ivector", augment=False).fit(voices / "train")
    assert list(fused.score_branches(voices / "test", trials)) == ["network", "ivector"]
    files = sorted((voices / "test").rglob("*.wav"))[:2]
    alone = Verifier(network=network, extractor_only=True).fit(files)
    first, second = fastfa.length_normalise(alone.embed(files).vectors)
    assert alone.verify(*files).score == pytest.approx(first @ second, abs=1e-5)
    with pytest.raises(FastfaError, match="`components` would have no effect"):
        Verifier(network=network, components=8).fit(voices / "train")
    with pytest.raises(FastfaError, match="`ubm` would have no effect"):
        Verifier(network=network).fit(voices / "train", ubm=fused)
    with pytest.raises(FastfaError, match="given as `ubm` has none"):
        Verifier().fit(voices / "train", ubm=alone)
    wide = saved(tiny_model(framework="3d-speaker", sample_rate="32000"), tmp_path)
    assert "at 32000 Hz" in Verifier(network=wide, extractor_only=True).fit(files).describe()


def test_a_network_is_calibrated_on_development_audio(voices, trials, tmp_path):
    network = saved(tiny_model(framework="wespeaker"), tmp_path)
    dev = write_corpus(tmp_path / "dev", 16, recordings=2, seconds=2, random_state=2)
    model = Verifier(network=network).fit(voices / "train", dev=dev)
    assert model.scorer_.held_out.keys() == {"clean", "degraded"}
    assert model.scorer_.calibration.familiarity_
    assert fastfa.cllr(model.score(voices / "test", trials), trials.is_target) < 0.95


def test_a_networks_clean_vectors_are_treated_alike_by_every_route(voices, trials, tmp_path):
    network, train = saved(tiny_model(framework="wespeaker"), tmp_path), voices / "train"
    extractor = Verifier(network=network, extractor_only=True).fit(train)
    from_vectors = Verifier().fit(extractor.embed(train))
    from_audio = Verifier(network=network, augment=False).fit(train)
    scores = from_vectors.score(extractor.embed(voices / "test"), trials)
    assert_allclose(scores, from_audio.score(voices / "test", trials), atol=1e-3)
    assert from_audio.scorer_.calibration.familiarity_


def test_a_network_lowers_the_ratios_of_strange_vectors_until_it_is_recalibrated(voices, tmp_path):
    network = saved(tiny_model(framework="wespeaker"), tmp_path)
    model = Verifier(network=network).fit(voices / "train")
    vectors = model.embed(
        write_corpus(tmp_path / "dev", 16, recordings=2, seconds=2, random_state=2)
    )
    assert model.verify(vectors.subset([0]), vectors.subset([1])).test.novelty < 1
    vectors.arrays["vectors"][:, ::2] *= 2
    assert model.verify(vectors.subset([0]), vectors.subset([1])).test.novelty > 2
    careless = deepcopy(model)
    careless.scorer_.calibration.familiarity_ = None
    assert model.score_matrix(vectors).max() < careless.score_matrix(vectors).max() - 1
    assert model.calibrate(vectors).scorer_.calibration.familiarity_ is None


@pytest.mark.parametrize("options", [{"embedding": "ivector"}, {"reduction": "lda"}])
def test_back_ends_that_read_profiles_are_calibrated_with_them(voices, tmp_path, options):
    network = saved(tiny_model(framework="wespeaker"), tmp_path)
    scorer = Verifier(network=network, augment=False, **options).fit(voices / "train").scorer_
    assert scorer.by_condition and not scorer.calibration.familiarity_


def test_profiles_in_a_users_own_vectors_are_used(voices, plain):
    made = plain.embed(voices / "train")
    extras = {name: made.arrays[name] for name in ("seconds", "profile")}
    rebuilt = fastfa.Vectors(made.vectors, made.ids, speakers=made.labels.speakers, extras=extras)
    assert Verifier().fit(rebuilt).scorer_.by_condition

"""Every command's arguments. Nothing heavy is imported, so that --help answers at once."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from fastfa.printable import printable
from fastfa.training.choices import CHOICES
from fastfa.version import __version__

Parser = argparse.ArgumentParser
_CORPUS = (
    "a folder of speaker/[session/]audio, a Kaldi data folder, a manifest (.csv, .tsv, .jsonl), "
    "or vectors (.npz, .npy, .csv, .ark, .scp, or a folder of .npy)"
)


class _Parser(Parser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastfa: error: {printable(message)}. See '{self.prog} --help'\n")


def _word_or(word: str, kind: Callable[[str], Any]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        return word if text == word else kind(text)

    parse.__name__ = f"number or {word!r}"
    return parse


def build_parser() -> Parser:
    """The parser. Its ``command`` is the module and function to call."""
    parser = _Parser(prog="fastfa", description="Fast factor-analysis speaker verification.")
    parser.add_argument("--version", action="version", version=f"fastfa {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    table: list[tuple[str, str, Callable[[Parser], None], str]] = [
        ("demo", "demo", _threads, "train and test on synthetic voices"),
        ("train", "models", _train, "train a system on audio, or a back end on vectors"),
        ("embed", "models", _embed, "write the vector of each recording"),
        ("trials", "scores", _trials, "draw a labelled trial list from a corpus"),
        ("score", "models", _score, "score a trial list"),
        ("verify", "verify", _verify, "compare a speaker's recordings with one test recording"),
        ("enrol", "tasks", _enrol, "add speakers to a gallery, or remove them"),
        ("identify", "tasks", _identify, "say which of a gallery's speakers each recording holds"),
        ("cluster", "tasks", _cluster, "group unlabelled recordings by speaker"),
        ("audit", "tasks", _audit, "list the labels of a corpus that are probably wrong"),
        ("diarise", "diarising", _diarise, "find who spoke when"),
        ("der", "diarising", _der, "measure a diarisation against a reference"),
        ("eval", "scores", _eval, "measure scores against a labelled trial list"),
        ("calibrate", "scores", _calibrate, "calibrate or fuse the score files of any systems"),
        ("adapt", "models", _adapt, "adapt a PLDA to data from a new domain"),
        ("recalibrate", "models", _recalibrate, "learn a model's calibration on new speakers"),
        ("join", "exchange", _join, "join sets of vectors into one file"),
        ("import-kaldi", "exchange", _import_kaldi, "make a model of Kaldi's extractor or PLDA"),
        ("import-pyannote", "exchange", _import_pyannote, "make a model of pyannote's PLDA"),
        ("export", "exchange", _export, "write a back end for another program"),
        ("experiment", "experiment", _experiment, "rerun a paper's experiments on any corpus"),
    ]
    for name, module, add_arguments, summary in table:
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description)
        command.set_defaults(command=(module, "run_" + name.replace("-", "_")))
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        add_arguments(command)
    return parser


def _output(parser: Parser, name: str, text: str) -> None:
    parser.add_argument("-o", "--output", required=True, metavar=name, help=text)


def _threads(parser: Any) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="default: all cores")


def _run(parser: Parser) -> None:
    group = parser.add_argument_group("resources")
    _threads(group)
    add = group.add_argument
    add("--max-memory", metavar="SIZE", help="such as 3G; default: 70%% of what is free")
    add("--work-dir", metavar="DIR", help="keep work here, so that killed training resumes")
    add("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")


def _audio(parser: Parser) -> None:
    add = parser.add_argument_group("audio").add_argument
    add(
        "--channel",
        type=_word_or("mix", int),
        metavar="N|mix",
        help="for channels that differ; from 1",
    )
    add("--upsample", action="store_true", help="accept audio at any rate below the model's")


def _labelled_corpus(parser: Parser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help=_CORPUS)
    _label_lists(parser)


def _recordings(parser: Parser, nargs: str = "+") -> None:
    text = f"audio files, or one corpus: {_CORPUS}"
    parser.add_argument("recordings", metavar="RECORDINGS", nargs=nargs, help=text)
    _label_lists(parser)
    _skip_unusable(parser)
    _audio(parser)
    _run(parser)


def _label_lists(parser: Parser) -> None:
    add = parser.add_argument
    add("--utt2spk", metavar="FILE", help="lines of 'recording speaker'")
    add("--utt2session", metavar="FILE", help="lines of 'recording session'")
    add("--ids", metavar="FILE", help="the id of each row of an .npy; default: NAME.ids beside it")


def _model(parser: Parser) -> None:
    text = "a model file; 'starter', which comes with fastfa; or 'cosine', for any vectors"
    parser.add_argument("model", metavar="MODEL", help=text)


def _cohort_to_keep(add: Callable[..., object]) -> None:
    add("--cohort", metavar="VECTORS", help="keep these, and calibrate normalised scores (AS-norm)")


def _corpus(parser: Parser) -> None:
    _labelled_corpus(parser)
    _audio(parser)
    _run(parser)


def _model_and_corpus(parser: Parser) -> None:
    _model(parser)
    _corpus(parser)


def _skip_unusable(parser: Parser) -> None:
    text = "list unusable recordings, and go on without them"
    parser.add_argument("--skip-unusable", action="store_true", help=text)


def _sex(parser: Parser) -> None:
    text = "for a model trained --by-sex; default: by voice"
    parser.add_argument("--sex", choices=("f", "m"), help=text)


def _cost(parser: Parser) -> None:
    add = parser.add_argument_group("application").add_argument
    add("--prior", type=float, metavar="P", help="the probability of a target; default: 0.5")
    add("--miss-cost", type=float, metavar="COST", help="default: 1")
    add("--false-alarm-cost", type=float, metavar="COST", help="default: 1")


def _train(parser: Parser) -> None:
    _output(parser, "MODEL", "the model file to write")

    def choice(name: str, text: str) -> None:
        add("--" + name.replace("_", "-"), choices=CHOICES[name], help=text)

    add = parser.add_argument_group("model (sizes shrink to suit a small corpus)").add_argument
    add("--embedding", metavar="A[+B]", help="ivector (the default), lvm, map or jfa; or several")
    add("--network", metavar="FILE", help="an ONNX network, in place of or beside --embedding")
    choice("network_kind", "what the network takes, unless its file says so")
    add("--components", type=int, metavar="C", help="Gaussians in the UBM")
    choice("covariance", "of the UBM; default: whitened")
    add("--rank", type=int, metavar="J", help="the size of an i-vector, or the LVM's streams")
    add("--iterations", type=int, metavar="N", help="EM iterations of the embedding")
    add("--prune", type=float, metavar="SHARE", help="drop posteriors below this share of the best")
    add("--lvm-rank", type=int, metavar="J", help="the LVM's streams in ivector+lvm")
    choice("lvm_solver", "rows is the paper's, with diagonal covariances; default: exact")
    add("--by-sex", action="store_true", help="one system for each sex, from spk2gender")
    add("--seed", type=int, dest="random_state", metavar="N", help="default: 0")
    _skip_unusable(parser)

    add = parser.add_argument_group("conditions").add_argument
    add("--no-augment", action="store_false", dest="augment", help="make no damaged copies")
    add("--no-profile", action="store_false", dest="profile", help="so that it can be exported")
    add("--copies", type=int, metavar="N", help="damaged copies of each recording; default: 1")
    add("--noise", metavar="DIR", help="your own background sounds, for the copies")
    add("--rooms", metavar="DIR", help="your own impulse responses, for the copies")

    add = parser.add_argument_group("parts").add_argument
    add("--extractor-only", action="store_true", help="train no back end, and need no speakers")
    add("--ubm", metavar="MODEL", help="keep this model's UBM and front end, or Kaldi's final.dubm")
    add("--extractor", metavar="MODEL", help="keep this model's extractor, and train a back end")

    add = parser.add_argument_group("front end").add_argument
    add("--sample-rate", type=int, metavar="HZ", help="default: the corpus's usual, up to 16000")
    add("--detector", choices=("select", "check", "off"), help="of speech; default: select")
    add("--cepstra", type=int, metavar="N", help="default: 19")
    add("--deltas", type=int, metavar="N", help="default: 2, or 0 for a feats.scp")
    add(
        "--normalisation",
        choices=("mean", "warp", "none"),
        help="default: mean; none for feats.scp",
    )

    add = parser.add_argument_group("back end").add_argument
    choice("reduction", "default: none")
    add("--dim", type=int, metavar="Q", help="the reduced dimension; default: up to 150")
    add("--useful", type=_word_or("auto", int), metavar="P|auto", help="HLDA's p; default: Q")
    add("--alpha", type=float, help="HLDA's smoothing; default: 0.75 for shlda, else 1")
    choice(
        "scoring", "default: plda; for other programs' vectors, whatever between the two is best"
    )
    add("--speaker-rank", type=int, metavar="N", help="the columns of PLDA's F; default: all")
    add("--channel-rank", type=int, metavar="N", help="the columns of PLDA's G; default: none")
    choice("residual", "PLDA's residual covariance; default: full, or diag with a G")
    add("--shrinkage", type=_word_or("auto", float), metavar="SHARE|auto", help="default: auto")
    choice("lvm_backend", "bank and supervector (LVM+) are the paper's; default: tied")
    add("--dev", metavar="CORPUS", help="calibrate on these other speakers, not on folds")
    add("--dev-utt2spk", metavar="FILE", help="the speakers of --dev")
    _cohort_to_keep(add)
    add("--no-calibration", action="store_false", dest="calibration", help="keep scores raw")
    _corpus(parser)


def _embed(parser: Parser) -> None:
    _model_and_corpus(parser)
    _output(parser, "VECTORS", "an .npz, an .ark, or an .scp with its .ark")
    _skip_unusable(parser)


def _trials(parser: Parser) -> None:
    add = parser.add_argument
    _labelled_corpus(parser)
    _output(parser, "TRIALS", "lines of 'enrol test target|nontarget'")
    add("--targets", type=int, metavar="N", help="at most this many; default: 10000")
    add("--nontargets", type=int, metavar="N", help="at most this many; default: 90000")
    add("--seed", type=int, dest="random_state", metavar="N", help="default: 0")


def _score(parser: Parser) -> None:
    _model_and_corpus(parser)
    add = parser.add_argument
    add("trials", metavar="TRIALS", help="lines of 'enrol test [label]', or VoxCeleb's form")
    _output(parser, "SCORES", "lines of 'enrol test score'")
    add("--enrol", metavar="MAP", help="lines of 'model recording...' (spk2utt)")
    add("--enrol-from", metavar="CORPUS", help="the left side's recordings; default: CORPUS")
    add("--num-utts", metavar="FILE", help="for speakers' means: lines of 'speaker recordings'")
    add("--raw", action="store_true", help="leave out calibration")
    add("--cohort", metavar="CORPUS", help="normalise the raw scores against these (AS-norm)")
    add("--top", type=int, metavar="N", help="the cohort scores to use; default: 200")
    _skip_unusable(parser)


def _verify(parser: Parser) -> None:
    add = parser.add_argument
    _model(parser)
    add("enrol", metavar="ENROL", nargs="+", help="audio of one speaker, or .npy vectors")
    add("--gallery", metavar="GALLERY", help="ENROL is the name of a speaker in this")
    add("test", metavar="TEST", help="the audio in question")
    add("--json", action="store_true", help="print JSON")
    add("--raw", action="store_true", help="leave out calibration")
    _sex(parser)
    _threads(parser)
    _cost(parser)
    _audio(parser)


def _enrol(parser: Parser) -> None:
    _model(parser)
    _recordings(parser, "*")
    _output(parser, "GALLERY", "the gallery to make or, if it exists, to change")
    add = parser.add_argument
    add("--name", help="the speaker of them all; default: each subfolder's name, or file's stem")
    add("--rttm", metavar="FILE", help="enrol the speakers that this names in conversations")
    add("--append", action="store_true", help="folders named like enrolled speakers are theirs")
    _sex(parser)
    add("--remove", metavar="NAME", nargs="+", help="forget these speakers first")


def _identify(parser: Parser) -> None:
    _model(parser)
    add = parser.add_argument
    add("gallery", metavar="GALLERY", help="what enrol wrote")
    _recordings(parser)
    add("-o", "--output", metavar="TABLE", help="lines of 'recording speaker probability'")
    add("--json", action="store_true", help="print JSON, with each speaker's probability")
    add("--prior", type=float, metavar="P", help="that a speaker is in the gallery; default: 0.8")
    _sex(parser)


def _cluster(parser: Parser) -> None:
    _model(parser)
    _recordings(parser)
    _output(parser, "UTT2SPK", "lines of 'recording group'")
    parser.add_argument("--speakers", type=int, metavar="N", help="their number, if it is known")
    _sex(parser)


def _audit(parser: Parser) -> None:
    _model_and_corpus(parser)
    _skip_unusable(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def _diarise(parser: Parser) -> None:
    _model(parser)
    _recordings(parser)
    _output(parser, "OUT", "an .rttm, .json, .srt or .vtt")
    add = parser.add_argument
    add("--transcript", metavar="FILE", help="put the speakers on this: Whisper's JSON, SRT or VTT")
    add("--plot", metavar="FILE", help="draw a timeline")
    add("--speech", metavar="RTTM", help="where the speech is; default: find it")
    add("--segments", metavar="FILE", help="for vectors: lines of 'window recording start end'")

    add = parser.add_argument_group("speakers").add_argument
    add("--speakers", type=int, metavar="N", help="their number in each recording, if it is known")
    add("--min-speakers", type=int, metavar="N", help="default: 1")
    add("--max-speakers", type=int, metavar="N", help="default: any number")
    add("--link", action="store_true", help="give a person one name in all the recordings")
    add("--gallery", metavar="GALLERY", help="name the speakers that this knows")
    add("--prior", type=float, metavar="P", help="that a speaker is in it; default: 0.2 to 0.8")
    _sex(parser)


def _der(parser: Parser) -> None:
    add = parser.add_argument
    add("rttm", metavar="RTTM", help="what was found")
    add("reference", metavar="REFERENCE", help="the true RTTM")
    add("--collar", type=float, metavar="SECONDS", help="forgive this on each side of a boundary")
    add("--skip-overlap", action="store_true", help="leave out the times with several speakers")
    add("--uem", metavar="FILE", help="score only these regions: lines of 'recording 1 start end'")
    add("--json", action="store_true", help="print JSON")


def _eval(parser: Parser) -> None:
    add = parser.add_argument
    add("scores", metavar="SCORES", help="lines of 'enrol test score', in any order")
    add("trials", metavar="TRIALS", nargs="?", help="a trial list with labels, if SCORES has none")
    add("--skip-missing", action="store_true", help="leave out the trials that have no score")
    add("--json", action="store_true", help="print JSON")
    add("--plot", metavar="FILE", help="draw DET, distribution, Tippett and Bayes error plots")
    add("--intervals", action="store_true", help="add 95%% intervals, by resampling speakers")
    add("--baseline", metavar="SCORES", help="add the difference from these, with intervals")
    add("--utt2spk", metavar="FILE", help="speakers to resample; default: from the target trials")
    _cost(parser)


def _calibrate(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "scores",
        metavar="SCORES",
        nargs="+",
        help="the scores to calibrate, a file for each system",
    )
    _output(parser, "RATIOS", "lines of 'enrol test log-likelihood-ratio'")
    add(
        "--dev-scores",
        required=True,
        nargs="+",
        metavar="FILE",
        help="each system's, to learn from",
    )
    add("--dev-trials", required=True, metavar="TRIALS", help="the labels of --dev-scores")
    add("--skip-missing", action="store_true", help="leave out the trials that lack a score")
    add("--prior", type=float, default=0.5, metavar="P", help="the targets' weight in learning")


def _adapt(parser: Parser) -> None:
    _model_and_corpus(parser)
    _output(parser, "MODEL", "the adapted, uncalibrated model")
    _skip_unusable(parser)
    for name in ("within", "between"):
        text = f"adapt in full as Kaldi does, with this share of the excess {name} speakers"
        parser.add_argument(f"--{name}", type=float, metavar="SHARE", help=text)


def _recalibrate(parser: Parser) -> None:
    _model_and_corpus(parser)
    _output(parser, "MODEL", "the model with its new calibration")
    parser.add_argument("--trials", metavar="TRIALS", help="learn from this labelled list")
    _cohort_to_keep(parser.add_argument)
    _skip_unusable(parser)


def _join(parser: Parser) -> None:
    parser.add_argument("parts", metavar="VECTORS", nargs="+", help="files or folders of vectors")
    _output(parser, "VECTORS", "an .npz, which also keeps their labels; or an .ark or .scp")


def _import_pyannote(parser: Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="with xvec_transform.npz and plda.npz")
    _output(parser, "MODEL", "the model file to write")


def _export(parser: Parser) -> None:
    _model(parser)
    parser.add_argument("--to", required=True, choices=("kaldi", "pyannote"), help="the program")
    _output(parser, "DIR", "the folder for its files")


def _import_kaldi(parser: Parser) -> None:
    add = parser.add_argument
    add("plda", metavar="PLDA", nargs="?", help="Kaldi's plda file")
    _output(parser, "MODEL", "the model file to write")
    add("--mean", metavar="FILE", help="mean.vec, subtracted first")
    add("--transform", metavar="FILE", help="transform.mat, applied next")
    add(
        "--no-length-norm",
        action="store_false",
        dest="length_norm",
        help="skip ivector-normalize-length",
    )
    add(
        "--normalise-first",
        "--normalize-first",
        action="store_true",
        help="also before the mean, as sre08 and sre10 do",
    )
    add(
        "--simple-length-normalization",
        nargs="?",
        const="true",
        default="false",
        choices=("true", "false"),
        help="as given to ivector-plda-scoring; sre08 has true",
    )
    add(
        "--apply-cmn",
        default="true",
        choices=("true", "false"),
        help="as given to extract_ivectors.sh; callhome has false",
    )
    add("--ubm", metavar="FILE", help="final.ubm or final.dubm")
    add("--extractor", metavar="FILE", help="final.ie")
    add("--conf", metavar="DIR", help="with mfcc.conf and vad.conf, so that the model takes audio")


def _experiment(parser: Parser) -> None:
    add = parser.add_argument
    add("paper", choices=("lvm", "hlda"))
    add("train", metavar="TRAIN", help="the training corpus")
    add("eval", metavar="EVAL", help="the corpus that the trials name")
    add("trials", metavar="TRIALS", help="a trial list with labels")
    _output(parser, "DIR", "the folder for results.json, the tables and the figures")
    add("--components", type=int, metavar="C", help="default: the paper's, if the data carries it")
    add("--rank", type=int, metavar="J", help="of the i-vectors; default likewise")
    add("--iterations", type=int, default=5, metavar="N", help="default: 5")
    add("--by-sex", action="store_true", help="train on each sex apart, however few its speakers")
    add("--utt2spk", metavar="FILE", help="the speakers of TRAIN")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    _audio(parser)
    _run(parser)

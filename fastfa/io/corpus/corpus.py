"""A set of recordings: a folder for each speaker, a Kaldi data folder, or a manifest."""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from fastfa.base import as_rows
from fastfa.errors import FastfaError, some
from fastfa.files import AUDIO, OTHER_AUDIO, USUAL_AUDIO, PathLike, note_inputs, protecting_inputs
from fastfa.io.audio import Audio, is_shorten
from fastfa.io.audio.samples import Channel, check_channel
from fastfa.io.corpus import manifest
from fastfa.io.corpus.folders import files_below
from fastfa.io.corpus.recordings import Recording, Samples, StoredFeatures, files_of, probe
from fastfa.io.kaldi.data_folder import read_kaldi_folder
from fastfa.io.lists.labels import Labels
from fastfa.io.lists.names import without_suffixes
from fastfa.io.vectors import Vectors, holds_vectors
from fastfa.io.vectors.numpy_files import npy_files_in
from fastfa.io.vectors.reading import index_in, is_pickled, pickle_error

log = logging.getLogger(__name__)

AudioSource = PathLike | tuple[ArrayLike, int]  # an audio file, or samples and their rate

_PROBED = 5000  # recordings whose headers give a corpus's duration
_KALDI_LISTS = ("wav.scp", "feats.scp")
_FEW_FOLDERS, _MANY_IN_EACH = 10, 6


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Recordings and their labels. Nothing is decoded until it is needed.

    Make one with ``read`` or ``from_files``.

    Parameters
    ----------
    recordings
        Where each recording is. ``read_audio`` takes those that are audio files.
    labels
        Their ids, speakers, sessions, sexes and domains.
    channel
        For files whose channels differ: the number of one, from 1, or "mix".
    upsample
        Accept audio at a lower rate than the model's.
    lists
        The files that it was read from.

    Examples
    --------
    >>> corpus = fastfa.Corpus.read("eval")
    >>> corpus
    <Corpus eval: 72 recordings of 12 speakers>
    """

    recordings: Sequence[Recording]
    labels: Labels
    channel: Channel = None
    upsample: bool = False
    lists: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        check_channel(self.channel)

    def __repr__(self) -> str:
        return f"<Corpus {self.labels}>"

    def __len__(self) -> int:
        return len(self.recordings)

    @property
    def ids(self) -> Sequence[str]:
        """The relative path, or the Kaldi key, of each recording."""
        return self.labels.ids

    @property
    def has_audio(self) -> bool:
        """False if the recordings are features from a feats.scp."""
        return not isinstance(self.recordings[0], StoredFeatures)

    @property
    def files(self) -> set[str]:
        """Every file that the corpus consists of."""
        return {*self.lists, *(path for x in self.recordings for path in files_of(x))}

    def duration(self) -> float:
        """Estimate the seconds, silence included, from the headers of up to 5,000 recordings."""
        sample = self.recordings[:: math.ceil(len(self) / _PROBED)]
        return sum(probe(recording).seconds for recording in sample) * len(self) / len(sample)

    def subset(self, rows: ArrayLike) -> Self:
        """Choose some of the recordings, by their indices or a mask."""
        recordings = [self.recordings[row] for row in as_rows(rows, len(self))]
        return replace(self, recordings=recordings, labels=self.labels.subset(rows))

    def relabelled(self, **labels: Any) -> Self:
        """Make a copy with other ``ids``, ``speakers``, ``sessions``, ``sexes`` or ``domains``.

        Each is a list of text. ``source`` sets what messages call the recordings.
        """
        return replace(self, labels=replace(self.labels, **labels))

    @classmethod
    def from_files(
        cls,
        paths: Iterable[AudioSource],
        speakers: ArrayLike | None = None,
        *,
        sessions: ArrayLike | None = None,
        sexes: ArrayLike | None = None,
        domains: ArrayLike | None = None,
        channel: Channel = None,
        upsample: bool = False,
    ) -> Self:
        """Make a corpus of audio files or of pairs (samples, rate), with any labels that are known.

        A file's id is its path, and a pair's is its place in the list.
        """
        ids, recordings = [], list[Recording]()
        for number, sound in enumerate(paths):
            if isinstance(sound, str | os.PathLike):
                ids.append(os.fspath(sound))
                recordings.append(Audio(os.path.abspath(sound)))
            else:
                ids.append(str(number))
                recordings.append(Samples.of(*sound))
        labels = Labels.of(
            ids,
            "the audio given",
            speakers=speakers,
            sessions=sessions,
            sexes=sexes,
            domains=domains,
        )
        return cls(recordings, labels, channel, upsample)

    @classmethod
    def read(
        cls,
        path: PathLike,
        utt2spk: PathLike | None = None,
        *,
        ids: PathLike | None = None,
        utt2session: PathLike | None = None,
        channel: Channel = None,
        upsample: bool = False,
        only: Iterable[str] | None = None,
        skip_unusable: bool = False,
    ) -> "Self | Vectors":
        """Read whatever the commands take as a corpus.

        Parameters
        ----------
        path
            A folder of ``speaker/[session/]recording`` audio, a Kaldi data folder or its
            feats.scp, a manifest, one audio file, or vectors.
        utt2spk, utt2session
            Lists that give each recording's speaker, and its session.
        channel, upsample
            As for the class.
        ids, only, skip_unusable
            For vectors, as in ``Vectors.read``.
        """
        path = Path(path)
        if not path.exists():
            raise FastfaError(f"cannot find the corpus {path}: check the path")
        if ids is not None or _is_vectors(path):
            return Vectors.read(
                path,
                utt2spk,
                ids=ids,
                utt2session=utt2session,
                only=only,
                skip_unusable=skip_unusable,
            )
        with protecting_inputs() as lists:
            recordings, labels = _read_recordings(path, utt2spk)
            if utt2session is not None:
                labels = labels.with_sessions(utt2session)
        corpus = cls(recordings, labels, channel, upsample, frozenset(lists))
        note_inputs(corpus.files)
        return corpus


def _kaldi_listing(path: Path) -> Path | None:
    """The wav.scp or feats.scp that a path names, or that its folder holds."""
    if path.name in _KALDI_LISTS:
        return path
    return next((path / name for name in _KALDI_LISTS if (path / name).exists()), None)


def _read_recordings(path: Path, utt2spk: PathLike | None) -> tuple[Sequence[Recording], Labels]:
    recordings: Sequence[Recording]
    if listing := _kaldi_listing(path):
        path, (recordings, labels) = listing.parent, read_kaldi_folder(listing)
        if utt2spk is None and (path / "utt2spk").exists():
            utt2spk = path / "utt2spk"
    elif path.is_dir():
        recordings, labels = _read_folder(path)
        if utt2spk is None:
            _warn_of_an_extra_level(labels)
    elif path.suffix.lower() in manifest.SUFFIXES:
        recordings, labels = manifest.read_manifest(path)
    elif path.suffix.lower()[1:] in AUDIO:
        recordings, labels = [Audio(os.path.abspath(path))], Labels.of([str(path)], str(path))
    else:
        raise FastfaError(
            f"{path} is not a corpus: give a folder of audio, a Kaldi data folder, a manifest "
            "(.csv, .tsv, .jsonl), or vectors (.npz, .npy, .csv, .ark, .scp)"
        )
    if utt2spk is not None:
        labels = labels.with_speakers(utt2spk)
    return recordings, labels.with_speaker_lists(f"{path}/", f"{os.path.abspath(path)}.")


def _warn_of_an_extra_level(labels: Labels) -> None:
    """A few top folders with very many folders in each are parts or regions, not speakers."""
    speakers = sorted(set(labels.speakers) - {""})
    below = {tuple(name.split("/")[:2]) for name in labels.ids if name.count("/") > 1}
    if len(speakers) <= _FEW_FOLDERS and len(below) >= _MANY_IN_EACH * max(len(speakers), 1):
        log.warning(
            f"{labels.source}: the speakers are its {len(speakers)} top folder(s), "
            f"{some(speakers)}. If they are really the {len(below)} folders in those, give the "
            "speakers with `utt2spk`"
        )


def _read_folder(root: Path) -> tuple[Sequence[Recording], Labels]:
    top = os.path.abspath(root)
    ids = sorted(_audio_below(top))
    if not ids:
        for entry in (entry for _, files in files_below(root) for entry in files):
            if is_pickled(entry.name):
                raise pickle_error(Path(entry.path))
        raise FastfaError(f"{root} holds no audio: expected speaker/recording.wav, or a wav.scp")
    stems = Counter(map(without_suffixes, ids))
    if twins := [stem for stem, count in stems.items() if count > 1]:
        log.warning(
            f"{root} has {some(twins)} in several formats. Each counts as a recording, but twins "
            "are never drawn as a trial"
        )
    speakers = [name.partition("/")[0] if "/" in name else "" for name in ids]
    recordings = [Audio(os.path.join(top, name)) for name in ids]
    return recordings, Labels.of(ids, str(root), speakers=speakers)


def _audio_below(folder: PathLike) -> Iterator[str]:
    """The relative paths of audio files."""
    for prefix, files in files_below(folder):
        suffixes = {x.name: os.path.splitext(x.name)[1][1:].lower() for x in files}
        readable = Counter(without_suffixes(x) for x in suffixes if suffixes[x] in USUAL_AUDIO)
        for entry in files:
            suffix, twins = suffixes[entry.name], readable[without_suffixes(entry.name)]
            if suffix in USUAL_AUDIO:
                if not (suffix == "sph" and twins > 1 and is_shorten(entry.path)):
                    yield prefix + entry.name
            elif suffix in OTHER_AUDIO and not twins:
                yield prefix + entry.name  # a converted twin would take its place


def _is_vectors(path: Path) -> bool:
    """Whether a corpus is one of vectors. A folder that also has audio is one of audio."""
    if _kaldi_listing(path):
        return False
    if not path.is_dir():
        return holds_vectors(path)
    return bool(index_in(path) or (not any(_audio_below(path)) and npy_files_in(path)))

"""A set of recordings: a folder for each speaker, or a Kaldi data folder."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.errors import FastfaError, some
from fastfa.io.audio import Audio, Channel, check_channel, is_shorten
from fastfa.io.files import PathLike
from fastfa.io.kaldi_folder import StoredFeatures, read_feats_scp, read_segments, read_wav_scp
from fastfa.io.labels import Labels
from fastfa.io.names import OTHER_AUDIO, READABLE_AUDIO, without_suffix
from fastfa.io.vectors import SUFFIXES, Vectors

log = logging.getLogger(__name__)

Recording = Audio | StoredFeatures
_KALDI_LISTS = ("wav.scp", "feats.scp")


@dataclass(frozen=True, eq=False)
class Corpus:
    """Recordings and their labels. Nothing is decoded until it is needed.

    ``channel`` picks a channel, from 1, or "mix" in files whose channels differ. ``upsample``
    accepts audio at a lower rate than the model's.
    """

    recordings: Sequence[Recording]
    labels: Labels
    channel: Channel = None
    upsample: bool = False

    def __post_init__(self) -> None:
        check_channel(self.channel)

    def __len__(self) -> int:
        return len(self.recordings)

    @property
    def ids(self) -> Sequence[str]:
        """The relative path, or the Kaldi key, of each recording."""
        return self.labels.ids

    @property
    def has_audio(self) -> bool:
        """False if the recordings are features from a feats.scp."""
        return isinstance(self.recordings[0], Audio)

    def subset(self, rows: ArrayLike) -> Self:
        """The recordings at some indices."""
        recordings = [self.recordings[row] for row in np.asarray(rows).tolist()]
        return replace(self, recordings=recordings, labels=self.labels.subset(rows))

    @classmethod
    def from_files(
        cls,
        paths: Iterable[PathLike],
        speakers: ArrayLike | None = None,
        *,
        channel: Channel = None,
        upsample: bool = False,
    ) -> Self:
        """Make a corpus of audio files, with their paths as ids."""
        ids = [os.fspath(path) for path in paths]
        labels = Labels.of(ids, "the files given", speakers=speakers)
        return cls([Audio(os.path.abspath(path)) for path in ids], labels, channel, upsample)

    @classmethod
    def read(
        cls,
        path: PathLike,
        utt2spk: PathLike | None = None,
        *,
        channel: Channel = None,
        upsample: bool = False,
    ) -> "Self | Vectors":
        """Read a folder of ``speaker/[session/]recording`` audio, or a Kaldi data folder.

        A folder with both uses wav.scp; name its feats.scp to use that instead. Any other .npz,
        .ark or .scp is read as ``Vectors``.
        """
        path = Path(path)
        if not path.exists():
            raise FastfaError(f"cannot find the corpus {path}: check the path")
        listing = next((path / name for name in _KALDI_LISTS if (path / name).exists()), path)
        if listing.name in _KALDI_LISTS:
            folder, (recordings, labels) = listing.parent, _read_kaldi(listing)
            if utt2spk is None and (folder / "utt2spk").exists():
                utt2spk = folder / "utt2spk"
        elif path.is_dir():
            folder, (recordings, labels) = path, _read_folder(path)
        elif path.suffix.lower() in SUFFIXES:
            return Vectors.read(path, utt2spk)
        elif path.suffix.lower()[1:] in READABLE_AUDIO:
            return cls.from_files([path], channel=channel, upsample=upsample)
        else:
            raise FastfaError(
                f"{path} is not a corpus: give a folder of audio, a Kaldi data folder, or vectors "
                "in an .npz, .ark or .scp file"
            )
        if utt2spk is not None:
            labels = labels.with_speakers(utt2spk)
        beside = Path(f"{os.path.abspath(folder)}.spk2gender")
        return cls(recordings, labels.with_sexes(folder / "spk2gender", beside), channel, upsample)


def _read_kaldi(listing: Path) -> tuple[Sequence[Recording], Labels]:
    segments, utt2session = listing.with_name("segments"), listing.with_name("utt2session")
    recordings: dict[str, Audio] | dict[str, StoredFeatures]
    sessions = None
    if listing.name == "feats.scp":
        recordings = read_feats_scp(listing)
    else:
        recordings = files = read_wav_scp(listing)
        if segments.exists():
            recordings, sessions = read_segments(segments, files)
    labels = Labels.of(list(recordings), str(listing), sessions=sessions)
    if utt2session.exists():
        labels = replace(labels, sessions=labels.column_from(utt2session, "session"))
    return list(recordings.values()), labels


def _read_folder(root: Path) -> tuple[Sequence[Recording], Labels]:
    top = os.path.abspath(root)
    ids = sorted(_audio_below(top, "", frozenset()))
    if not ids:
        raise FastfaError(f"{root} holds no audio: expected speaker/recording.wav, or a wav.scp")
    stems = Counter(without_suffix(without_suffix(name)) for name in ids)
    if twins := [stem for stem, count in stems.items() if count > 1]:
        log.warning(f"{root} has {some(twins)} in several formats, and each counts as a recording")
    speakers = [name.partition("/")[0] if "/" in name else "" for name in ids]
    recordings = [Audio(os.path.join(top, name)) for name in ids]
    return recordings, Labels.of(ids, str(root), speakers=speakers)


def _audio_below(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    """The relative paths of audio files. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    try:
        entries = [x for x in os.scandir(folder) if not x.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise FastfaError(f"cannot list {folder}: {error.strerror}") from None
    suffixes = {x.name: os.path.splitext(x.name)[1][1:].lower() for x in entries}
    readable = Counter(without_suffix(x) for x in suffixes if suffixes[x] in READABLE_AUDIO)
    for entry in entries:
        suffix, twins = suffixes[entry.name], readable[without_suffix(entry.name)]
        if entry.is_dir():
            yield from _audio_below(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        elif suffix in READABLE_AUDIO:
            if not (suffix == "sph" and twins > 1 and is_shorten(entry.path)):
                yield prefix + entry.name
        elif suffix in OTHER_AUDIO and not twins:
            yield prefix + entry.name  # with no converted twin, it must be reported as unreadable

"""Kaldi's data folders: wav.scp, segments, feats.scp, vad.scp and the lists of sessions."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fastfa.errors import FastfaError, some
from fastfa.files import find_listed
from fastfa.io.audio import Audio
from fastfa.io.corpus.recordings import StoredFeatures
from fastfa.io.kaldi.archives import find_archive, read_scp_entries, read_script
from fastfa.io.kaldi.decoding_commands import decoded_audio
from fastfa.io.lists.labels import Labels
from fastfa.io.tables.text import words_in

_IN_ARCHIVE = re.compile(r"(.+):(\d{1,18})")
_LATEST_SECOND = 1e9


class Segment(NamedTuple):
    """A line of a segments file."""

    where: str  # for messages
    recording: str
    start: float
    end: float | None
    channel: int | None


def read_kaldi_folder(listing: Path) -> tuple[Sequence[Audio | StoredFeatures], Labels]:
    """The recordings in a wav.scp or a feats.scp, with the sessions that its folder gives."""
    segments = dict(read_segments(listing.with_name("segments")))
    recordings: dict[str, Audio] | dict[str, StoredFeatures]
    if listing.name == "feats.scp":  # its features are already cut
        recordings = _read_feats_scp(listing)
    else:
        recordings = files = _read_wav_scp(listing)
        if listing.with_name("segments").exists():
            recordings = {key: _cut(files, segment) for key, segment in segments.items()}
    labels = with_folder_sessions(Labels.of(list(recordings), str(listing)), listing.parent)
    return list(recordings.values()), labels


def with_folder_sessions(labels: Labels, folder: Path, *, partial: bool = False) -> Labels:
    """Take the sessions from a data folder's segments, utt2session and utt2uniq."""
    segments = {key: x.recording for key, x in read_segments(folder / "segments")}
    sources = [segments.get(key, "") for key in labels.ids]
    if segments:
        labels = replace(labels, sessions=sources)
    if (utt2session := folder / "utt2session").exists():
        labels = labels.with_sessions(utt2session, partial=partial).with_sessions_joined(sources)
    if (utt2uniq := folder / "utt2uniq").exists():
        listed = labels.column_from(utt2uniq, "original", partial=partial)
        # An original need not be listed as its own.
        originals = [original or key for original, key in zip(listed, labels.ids, strict=True)]
        labels = labels.with_sessions_joined(originals)
    return labels


def _read_wav_scp(path: Path) -> dict[str, Audio]:
    audio, archives = {}, dict[str, str]()
    for where, key, text in read_script(path):
        if match := _IN_ARCHIVE.fullmatch(text):
            written, offset = match[1], int(match[2])
            if written not in archives:
                archives[written] = find_archive(written, path, key, offset, where)
            audio[key] = Audio(archives[written], offset=offset)
            continue
        found = decoded_audio(text[:-1]) if text.endswith("|") else Audio(text)
        if found is None:
            feats = path.with_name("feats.scp")
            raise FastfaError(
                f"{where}: commands are never run, and {text[:200]!r} does more than decode one "
                "file. Save its output as WAV and list that file"
                + (f", or give {feats} as the corpus" if feats.exists() else "")
            )
        audio[key] = replace(found, path=find_listed(found.path, path))
    return audio


def read_segments(path: Path) -> Iterator[tuple[str, Segment]]:
    """Each key and segment of a file, or none if there is no such file."""
    for where, key, text in read_script(path) if path.exists() else ():
        recording, *numbers = words_in(text)
        try:
            start, end, *channel = map(float, numbers)
        except ValueError:
            start, end, channel = math.nan, math.nan, []
        in_order = 0 <= start < _LATEST_SECOND and (start < end < _LATEST_SECOND or end == -1)
        if not in_order or channel not in ([], [0], [1]):
            raise FastfaError(f"{where} should be 'segment recording start end', with start < end")
        number = int(channel[0]) + 1 if channel else None
        yield key, Segment(where, recording, start, None if end == -1 else end, number)


def _cut(files: dict[str, Audio], segment: Segment) -> Audio:
    if segment.recording not in files:
        raise FastfaError(
            f"{segment.where}: the recording {segment.recording!r} is not in wav.scp. Add it there"
        )
    whole = files[segment.recording]
    channel = whole.channel or segment.channel
    return replace(
        whole, start=segment.start, end=segment.end, channel=channel, name=segment.recording
    )


def _read_feats_scp(path: Path) -> dict[str, StoredFeatures]:
    """The features of each key, with the decisions in a vad.scp beside them."""
    matrices, vad = read_scp_entries(path), path.with_name("vad.scp")
    if not vad.exists():
        return {key: StoredFeatures(entry) for key, entry in matrices.items()}
    voiced = read_scp_entries(vad)
    if lacking := [key for key in matrices if key not in voiced]:
        raise FastfaError(f"{vad} lacks {some(lacking)}: compute it again, or remove it")
    return {key: StoredFeatures(entry, voiced[key]) for key, entry in matrices.items()}

"""Read a stretch of an audio file as mono samples."""

import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import BinaryIO

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.files import PathLike, open_binary
from fastfa.io.audio.containers import find_parts
from fastfa.io.audio.decoders import Decoder, open_decoder
from fastfa.io.audio.part import Bytes, Part, PartReader
from fastfa.io.audio.plain_wav import PlainWav
from fastfa.io.audio.resampling import resample
from fastfa.io.audio.samples import Channel, check_rate, to_mono

MAX_HOURS = 12
_OVERSHOOT_SECONDS = 0.5  # by which a segment may outlast its file, as in Kaldi
_SLOW_TO_SEARCH = 2**22  # bytes


@dataclass(frozen=True, slots=True)
class Audio:
    """A stretch of one audio file.

    Attributes
    ----------
    channel
        Its number, from 1, or "mix".
    start, end
        In seconds or, if ``in_samples``, in samples of the file. None is the file's end.
    rate
        A sample rate to convert to, where a wav.scp asks for one.
    offset
        The place of the WAV, if the file is a Kaldi archive of several.
    end_is_rounded
        Whether ``end`` may be the file's own duration, rounded. The file is then read to its end,
        unless that is clearly later.
    most_channels
        For a command that mixes only some channels: how many the file may have.
    name
        What a wav.scp calls the whole file, if this is a segment of it.
    """

    path: str
    channel: Channel = None
    start: float = 0.0
    end: float | None = None
    in_samples: bool = False
    rate: int | None = None
    offset: int | None = None
    end_is_rounded: bool = False
    most_channels: int | None = None
    name: str | None = None


def probe_audio(audio: Audio) -> tuple[int, float]:
    """The sample rate and the duration in seconds, from the headers if they give it."""
    with _open(audio) as decoders:
        rate = decoders[0].rate
        start, end = _extent(audio, decoders)
        if end is None:
            end = start + sum(map(len, _blocks(audio, decoders)))
        return audio.rate or rate, (end - start) / rate


def audio_channels(audio: Audio) -> int:
    """The number of a file's channels."""
    with _open(audio) as decoders:
        return decoders[0].channels


def read_audio(source: PathLike | Audio, channel: Channel = None) -> tuple[Array, int]:
    """Decode a file, or an item of ``Corpus.recordings``, to float32 samples (N,) and their rate.

    For channels that differ, ``channel`` is the number of one, from 1, or "mix".

    Examples
    --------
    >>> samples, rate = fastfa.read_audio("a.wav")
    >>> rate
    16000
    """
    audio = source if isinstance(source, Audio) else Audio(os.fspath(source))
    with _open(audio) as decoders:
        rate = decoders[0].rate
        if isinstance(audio.channel, int) and audio.channel > decoders[0].channels:
            raise FastfaError(f"{audio.path} has no channel {audio.channel}")
        if decoders[0].channels > (audio.most_channels or decoders[0].channels):
            raise FastfaError(
                f"{audio.path} has {decoders[0].channels} channels, which its command mixes in a "
                "way of its own: save the command's output as WAV, and list that file"
            )
        blocks = [
            to_mono(block, audio.channel or channel, audio.path)
            for block in _blocks(audio, decoders)
        ]
    samples = blocks[0] if len(blocks) == 1 else np.concatenate([np.empty(0, np.float32), *blocks])
    return resample(samples, rate, audio.rate or rate), audio.rate or rate


@lru_cache(maxsize=64)
def _known_parts(*identity: object) -> list[Part]:
    """A place to keep a file's parts, so that each of its segments need not find them."""
    return []


@contextmanager
def _open(audio: Audio) -> Iterator[list[Decoder]]:
    """A decoder for each part of the file."""
    with open_binary(audio.path) as file:
        status = os.fstat(file.fileno())
        on_disk = stat.S_ISREG(status.st_mode) and status.st_size > 0
        if on_disk and audio.offset is None and (wav := PlainWav.of(file, status.st_size)):
            check_rate(wav.rate, audio.path)
            yield [wav]
        else:
            with _open_parts(audio, file, status, on_disk) as decoders:
                yield decoders


@contextmanager
def _open_parts(
    audio: Audio, file: BinaryIO, status: os.stat_result, on_disk: bool
) -> Iterator[list[Decoder]]:
    with ExitStack() as stack:
        data: Bytes
        if on_disk:
            data = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        elif not (data := file.read()):
            raise FastfaError(f"{audio.path} is empty")

        parts = []
        if on_disk and (audio.start or status.st_size > _SLOW_TO_SEARCH):
            stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            parts = _known_parts(audio.path, audio.offset, stamp)
        if not parts:
            parts[:] = find_parts(data, audio.path, audio.offset)

        decoders = []
        for part in parts:
            is_whole = on_disk and part == Part(0, len(data))
            source = partial(_whole_file, file) if is_whole else partial(PartReader, data, part)
            decoders.append(open_decoder(source, part, audio.path))  # type: ignore[arg-type]
            stack.callback(decoders[-1].close)
        check_rate(decoders[0].rate, audio.path)
        if len({(decoder.rate, decoder.channels) for decoder in decoders}) > 1:
            raise FastfaError(
                f"{audio.path} joins audio of different rates or channels: convert it with "
                "'ffmpeg -i IN OUT.wav'"
            )
        yield decoders


def _whole_file(file: BinaryIO) -> int | str:
    """An open file as libsndfile is to take it.

    Given a name, it would take macOS's "._" twin for a part of the file. On Windows it would close
    a descriptor's handle, and leave the descriptor in use.
    """
    if os.name == "nt":
        return file.name
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return os.dup(file.fileno())


def _extent(audio: Audio, decoders: list[Decoder]) -> tuple[int, int | None]:
    """The first sample to read and the one after the last, or None if only decoding can tell."""
    rate = decoders[0].rate
    unit = 1 if audio.in_samples else rate
    start, end = round(audio.start * unit), None if audio.end is None else round(audio.end * unit)
    lengths = [decoder.length for decoder in decoders if decoder.length is not None]
    if len(lengths) == len(decoders):
        total = sum(lengths)
        if audio.end_is_rounded and (end or 0) > total - _OVERSHOOT_SECONDS * rate:
            end = None
        _check_inside(audio, rate, start, end, total)
        end = total if end is None else min(end, total)
    if end is not None:
        _check_hours(audio, rate, end - start)
    return start, end


def _blocks(audio: Audio, decoders: list[Decoder]) -> Iterator[Array]:
    """The blocks (samples, channels) of a stretch, which may span several parts."""
    rate, (start, end) = decoders[0].rate, _extent(audio, decoders)
    stop = start + MAX_HOURS * 3600 * rate + 1 if end is None else end
    place = 0  # of the next sample, counted through all the parts
    for decoder in decoders:
        skipped = max(0, start - place)
        if decoder.length is not None:
            skipped = min(skipped, decoder.length)
        elif decoder is not decoders[-1]:
            skipped = 0  # its end must be found
        place += skipped
        if skipped == decoder.length or place >= stop:
            continue
        for block in decoder.blocks(skipped, stop - place):
            if place + len(block) > start:
                yield block[max(0, start - place) :]
            place += len(block)
    _check_hours(audio, rate, place - start)
    if place < stop and (start or audio.end is not None) and not audio.end_is_rounded:
        if place == start:  # it ends before the segment, at a place that is not known
            raise FastfaError(f"{audio.path} ends before {start / rate:g} s: correct the segment")
        _check_inside(audio, rate, start, end, place)


def _check_inside(audio: Audio, rate: int, start: int, end: int | None, total: int) -> None:
    if start > total or (end or 0) > total + _OVERSHOOT_SECONDS * rate:
        span = f"{start / rate:g} s to {'the end' if end is None else f'{end / rate:g} s'}"
        raise FastfaError(
            f"the segment from {span} lies outside {audio.path}, which lasts "
            f"{total / rate:.2f} s: correct its times"
        )


def _check_hours(audio: Audio, rate: int, samples: int) -> None:
    if samples > MAX_HOURS * 3600 * rate:
        raise FastfaError(
            f"{audio.path} claims over {MAX_HOURS} hours, the limit: it is damaged, or needs "
            "cutting with a segments file"
        )

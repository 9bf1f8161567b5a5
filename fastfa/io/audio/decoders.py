"""Decode one part of a file: with libsndfile or, where that cannot, with FFmpeg."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from typing import IO, Any, Protocol

import numpy as np
import soundfile

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.io.audio.part import Part, truncated

BLOCK = 2**22  # samples decoded at a time, so that a lying header cannot claim memory
_UNKNOWN_LENGTH = 2**62  # libsndfile gives more than this
_MP3_FRAME = 1152  # samples
_SLACK_SECONDS = 0.25  # by which a declared length may exceed the audio, for a codec's padding
_PREROLL_SECONDS = 0.5  # decoded before a segment, because a frame depends on those before it
_GUESSED_SHARE = 0.9  # of a WMA's duration that must be there, as a streamed one has only a guess
_HOLE = bytes(4096)  # as an unfinished download leaves
_AMR_PAUSE, _AMR_FRAME_SECONDS = 6, 0.02  # the most bytes in a frame that holds no speech
_FORMAT_NAMES = {
    "mov": "MP4 or M4A audio",
    "matroska": "WebM or Matroska audio",
    "aac": "AAC audio",
    "amr": "AMR audio",
    "asf": "WMA audio",
    "ogg": "FLAC or Speex in Ogg",
    "caf": "compressed CAF audio",
    "mp3": "a variable-rate MP3 with no header to give its length",
}


class Decoder(Protocol):
    """An open part."""

    rate: int
    channels: int

    @property
    def length(self) -> int | None:
        """The samples, or None if only decoding can tell their number."""

    def blocks(self, start: int, count: int) -> Iterator[Array]:
        """Blocks (samples, channels) from sample ``start``, until ``count`` or the end. Once."""

    def close(self) -> None:
        """Free the decoder."""


def open_decoder(source: int | IO[bytes], part: Part, path: str) -> Decoder:
    """The decoder for a part, which ``source`` holds: a file descriptor, or a file object."""
    if part.demuxer in (None, "mp3"):
        decoder = _Libsndfile(source, path)
        if part.samples is None:
            return decoder
        # libsndfile guesses this MP3's length from its first frame, and never reads further.
        if decoder.length is not None and decoder.length > part.samples - _MP3_FRAME:
            decoder.length = min(decoder.length, part.samples)
            return decoder
        decoder.close()
    assert not isinstance(source, int)
    return _Ffmpeg(source, part, path)


def _unreadable(path: str, reason: str) -> FastfaError:
    return FastfaError(
        f"{path} is unreadable ({reason.rstrip('.')}): replace it, or convert it to WAV or FLAC"
    )


class _SequentialFile(soundfile.SoundFile):
    """soundfile seeks after each read if it may, which fails at the end of a piped FLAC."""

    def seekable(self) -> bool:
        return False


class _Libsndfile:
    def __init__(self, source: int | IO[bytes], path: str) -> None:
        self._path = path
        try:
            self._file = _SequentialFile(source)
        except soundfile.LibsndfileError as error:
            raise _unreadable(path, error.error_string) from None
        self.rate, self.channels = self._file.samplerate, self._file.channels
        self.length = self._file.frames if self._file.frames < _UNKNOWN_LENGTH else None

    def close(self) -> None:
        self._file.close()

    def _skip(self, samples: int) -> None:
        if samples and soundfile.SoundFile.seekable(self._file):
            self._file.seek(samples)
            return
        for done in range(0, samples, BLOCK):  # GSM and other telephone codecs cannot seek
            self._file.buffer_read(min(BLOCK, samples - done), "int16")

    def blocks(self, start: int, count: int) -> Iterator[Array]:
        dtype = "int16" if self._file.subtype == "PCM_16" else "float32"  # NumPy converts it faster
        left = count if self.length is None else min(count, self.length - start)
        try:
            self._skip(start)
            while left > 0:
                block = np.empty((min(left, BLOCK // self.channels), self.channels), dtype)
                block = block[: self._file.buffer_read_into(block, dtype)]
                if not len(block):
                    break
                left -= len(block)
                yield block
        except soundfile.LibsndfileError as error:
            raise truncated(self._path, error.error_string.rstrip(".")) from None
        if self.length is not None and left > _SLACK_SECONDS * self.rate:
            raise truncated(self._path, f"{left / self.rate:.1f} s of its audio are missing")


class _Ffmpeg:
    def __init__(self, source: IO[bytes], part: Part, path: str) -> None:
        try:
            import av
        except ImportError:
            raise FastfaError(
                f"{path} is {_FORMAT_NAMES[str(part.demuxer)]}: install fastfa with the extra "
                "[ffmpeg], or convert it to WAV or FLAC"
            ) from None
        self._av, self._path, self._source = av, path, source
        source.seek(0)
        with self._errors():
            self._container: Any = av.open(source, "r", part.demuxer, metadata_errors="ignore")
        streams = self._container.streams.audio
        if len(streams) != 1 or streams[0].codec_context is None:
            self.close()
            raise _unreadable(path, f"it has {len(streams)} audio tracks, and needs one to decode")
        self._stream: Any = streams[0]
        self._stream.codec_context.thread_count = 1
        self.rate, self.channels = self._stream.rate, self._stream.channels
        self._seconds = self._declared_seconds(part)
        self.length = part.samples
        if part.demuxer == "mov" and self._seconds is not None:  # counted in samples there
            self.length = round(self._seconds * self.rate)

    def _declared_seconds(self, part: Part) -> float | None:
        """The duration, in containers that state it. In the others FFmpeg only guesses."""
        if part.demuxer == "mov" and self._stream.duration:
            return float(self._stream.duration * self._stream.time_base)
        if part.demuxer not in ("matroska", "asf"):
            return None
        if stated := re.fullmatch(
            r"(\d+):(\d+):(\d+\.?\d*)", self._stream.metadata.get("DURATION", "")
        ):
            end = 3600 * int(stated[1]) + 60 * int(stated[2]) + float(stated[3])
        elif len(self._container.streams) == 1 and self._container.duration:
            end = self._container.duration / self._av.time_base
        else:
            return None
        seconds = end - float((self._stream.start_time or 0) * self._stream.time_base)
        return _GUESSED_SHARE * seconds if part.demuxer == "asf" else seconds

    def close(self) -> None:
        self._container.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise truncated(self._path, str(error.strerror)) from None

    def blocks(self, start: int, count: int) -> Iterator[Array]:
        stop = start + count if self.length is None else min(start + count, self.length)
        with self._errors():
            for place, block in self._blocks_from(start):
                wanted = block[max(0, start - place) : max(0, stop - place)]
                if len(wanted):
                    yield wanted
                if place + len(block) >= stop:
                    return

    @cached_property
    def _has_hole(self) -> bool:
        place = self._source.tell()
        self._source.seek(0)
        blocks = iter(partial(self._source.read, BLOCK), b"")
        found = any(_HOLE in block for block in blocks)
        self._source.seek(place)
        return found

    def _frames(self) -> Iterator[Any]:
        """The decoded frames. FFmpeg cannot decode AMR's pauses, which become silence."""
        is_amr = self._stream.codec_context.name.startswith("amr")
        for packet in self._container.demux(self._stream):
            if is_amr and 0 < packet.size <= _AMR_PAUSE:
                zeros = np.zeros((1, round(_AMR_FRAME_SECONDS * self.rate)), np.float32)
                silence = self._av.AudioFrame.from_ndarray(zeros, "fltp", self._stream.layout)
                silence.sample_rate, silence.pts = self.rate, packet.pts
                yield silence
            else:
                yield from packet.decode()

    def _blocks_from(self, start: int) -> Iterator[tuple[int, Array]]:
        """Blocks of a second, each with its first sample's number, from before ``start``."""
        stream, origin = self._stream, self._stream.start_time or 0
        tick = float(stream.time_base)
        seconds = max(0, start / self.rate - _PREROLL_SECONDS)
        if seconds:
            self._container.seek(origin + int(seconds / tick), stream=stream)
        converter = self._av.AudioResampler("flt", frame_size=self.rate)
        place, reached = None, seconds
        for frame in chain(self._frames(), [None]):
            if frame is not None:
                if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                    raise _unreadable(self._path, "its rate or its channels change part way")
                time = reached if frame.pts is None else (frame.pts - origin) * tick
                if place is None:
                    place = round(time * self.rate) if seconds else 0
                elif time > reached + _SLACK_SECONDS and self._has_hole:  # else it is a pause
                    raise truncated(self._path, f"it lacks {reached:.1f} to {time:.1f} s")
                reached = time + frame.samples / self.rate
            elif self._seconds is not None and reached < self._seconds - _SLACK_SECONDS:
                raise truncated(self._path, f"it has {reached:.1f} of its {self._seconds:.1f} s")
            for converted in converter.resample(frame):
                assert place is not None
                yield place, converted.to_ndarray().reshape(-1, self.channels)
                place += converted.samples

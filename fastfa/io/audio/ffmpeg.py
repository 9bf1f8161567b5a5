"""Decode one part of a file with FFmpeg, through PyAV."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import IO, Any, NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.io.audio.part import BLOCK, SLACK_SECONDS, Part, truncated, unreadable

_PREROLL_SECONDS = 0.5  # decoded before a segment, because a frame depends on those before it
_GUESSED_SHARE = 0.9  # of a WMA's duration that must be there, as a streamed one has only a guess
_HOLE = bytes(4096)  # as an unfinished download leaves
_AMR_PAUSE, _AMR_FRAME_SECONDS = 6, 0.02  # the most bytes in a frame that holds no speech
# The timestamps of these containers may be rounded, have gaps, or include the codec's delay.
_INEXACT_TIMESTAMPS = ("matroska", "asf", "mov", "ogg")
_NEAR_SECONDS = 10  # a segment that starts before this is quickest to reach by decoding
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


class _Landmark(NamedTuple):
    """A packet, and the number of samples that the file gives up to its end."""

    samples: int
    timestamp: int
    size: int


class Ffmpeg:
    """A ``Decoder`` of the part that ``source`` holds."""

    def __init__(self, source: IO[bytes], part: Part, path: str) -> None:
        try:
            import av
        except ImportError:
            raise FastfaError(
                f"{path} is {_FORMAT_NAMES[str(part.demuxer)]}: install fastfa with the extra "
                "[ffmpeg], or convert it to WAV or FLAC"
            ) from None
        self._av, self._path, self._source, self._part = av, path, source, part
        self._open()
        self.rate, self.channels = self._stream.rate, self._stream.channels
        self._seconds = self._declared_seconds(part)
        self.length = part.samples
        if part.demuxer == "mov" and self._seconds is not None:  # counted in samples there
            self.length = round(self._seconds * self.rate)

    def _open(self) -> None:
        self._source.seek(0)
        with self._errors():
            self._container: Any = self._av.open(
                self._source, "r", self._part.demuxer, metadata_errors="ignore"
            )
        streams = self._container.streams.audio
        if len(streams) != 1 or streams[0].codec_context is None:
            self.close()
            raise unreadable(
                self._path, f"it has {len(streams)} audio tracks, and needs one to decode"
            )
        self._stream: Any = streams[0]
        self._stream.codec_context.thread_count = 1

    def _rewind(self) -> None:
        self.close()
        self._open()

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

    def _blocks_from(self, start: int) -> Iterator[tuple[int, Array]]:
        """Blocks of a second, each with its first sample's number, from before ``start``."""
        place, frames = self._frames_from(start)
        waiting, kind = self._av.AudioFifo(), None
        for frame in self._unbroken(frames, place / self.rate):
            kind = kind or frame.format.name
            found = frame.sample_rate, frame.layout.nb_channels, frame.format.name
            if found != (self.rate, self.channels, kind):
                raise unreadable(self._path, "its rate or its channels change part way")
            frame.pts = None  # or the queue would insist on exact timestamps
            waiting.write(frame)
            if waiting.samples >= self.rate:
                block = _samples_of(waiting.read())
                yield place, block
                place += len(block)
        if waiting.samples:
            yield place, _samples_of(waiting.read())

    def _unbroken(self, frames: Iterator[Any], reached: float) -> Iterator[Any]:
        """Pass frames on from the time ``reached``, and refuse a file that has lost some."""
        is_first = True
        for frame in frames:
            time = reached if frame.pts is None else self._time_of(frame.pts)
            if not is_first and time > reached + SLACK_SECONDS and self._has_hole:  # else a pause
                raise truncated(self._path, f"it lacks {reached:.1f} to {time:.1f} s")
            reached, is_first = time + frame.samples / self.rate, False
            yield frame
        if self._seconds is not None and reached < self._seconds - SLACK_SECONDS:
            raise truncated(self._path, f"it has {reached:.1f} of its {self._seconds:.1f} s")

    def _frames_from(self, start: int) -> tuple[int, Iterator[Any]]:
        """The number of a sample at or before ``start``, and the frames from there on."""
        seconds = start / self.rate - _PREROLL_SECONDS
        if seconds < _NEAR_SECONDS:
            return 0, _frames_in(self._packets())
        if self._part.demuxer in _INEXACT_TIMESTAMPS:
            return self._frames_from_landmark(start)
        self._seek(seconds)
        frames = _frames_in(self._packets())
        if (first := next(frames, None)) is None:
            return round(seconds * self.rate), frames
        if first.pts is not None:
            seconds = self._time_of(first.pts)
        return round(seconds * self.rate), chain([first], frames)

    def _frames_from_landmark(self, start: int) -> tuple[int, Iterator[Any]]:
        landmarks = self._landmarks()
        if passed := bisect_right(landmarks, start, key=attrgetter("samples")):
            samples, timestamp, size = landmarks[passed - 1]
            self._seek(max(0, self._time_of(timestamp) - _PREROLL_SECONDS))
            packets = self._packets()
            for packet, _ in packets:
                if (packet.pts, packet.size) == (timestamp, size):
                    return samples, _frames_in(packets)
            self._rewind()  # the seek went past it
        return 0, _frames_in(self._packets())

    def _landmarks(self) -> list[_Landmark]:
        """One for each second. Finding them takes a whole decoding, so the part keeps them."""
        if "landmarks" not in self._part.notes:
            landmarks, samples = list[_Landmark](), 0
            for packet, frames in self._packets():
                samples += sum(frame.samples for frame in frames)
                if packet.pts is not None and samples > (len(landmarks) + 1) * self.rate:
                    landmarks.append(_Landmark(samples, packet.pts, packet.size))
            self._part.notes["landmarks"] = landmarks
            self._rewind()
        return self._part.notes["landmarks"]  # type: ignore[no-any-return]

    def _packets(self) -> Iterator[tuple[Any, list[Any]]]:
        """Each packet with its frames. FFmpeg cannot decode AMR's pauses, which become silence."""
        is_amr = self._stream.codec_context.name.startswith("amr")
        for packet in self._container.demux(self._stream):
            if is_amr and 0 < packet.size <= _AMR_PAUSE:
                zeros = np.zeros((1, round(_AMR_FRAME_SECONDS * self.rate)), np.float32)
                kind = self._stream.codec_context.format.name
                silence = self._av.AudioFrame.from_ndarray(zeros, kind, self._stream.layout)
                silence.sample_rate, silence.pts = self.rate, packet.pts
                yield packet, [silence]
            else:
                yield packet, packet.decode()

    def _time_of(self, timestamp: int) -> float:
        return float((timestamp - (self._stream.start_time or 0)) * self._stream.time_base)

    def _seek(self, seconds: float) -> None:
        timestamp = (self._stream.start_time or 0) + int(seconds / self._stream.time_base)
        self._container.seek(timestamp, stream=self._stream)


def _frames_in(packets: Iterator[tuple[Any, list[Any]]]) -> Iterator[Any]:
    return (frame for _, frames in packets for frame in frames)


def _samples_of(frame: Any) -> Array:
    """A frame as (samples, channels). PyAV's converter would leave threads behind."""
    values: Array = frame.to_ndarray()
    return values.T if frame.format.is_planar else values.reshape(frame.samples, -1)

"""Count the frames of an MP3, which has no length that a decoder can trust."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from fastfa.io.audio.part import Bytes, Part, truncated

_FRAME_OR_TAG = re.compile(rb"\xff[\xe2-\xfd][\x10-\xeb]|ID3[\x02-\x04]")
_RATES = (44100, 48000, 32000)
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # by the header's code for MPEG-1, 2 and 2.5
_KILOBITS = {
    "MPEG-1, layer II": (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    "MPEG-1, layer III": (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    "MPEG-2": (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_LEAST_FRAMES = 4  # fewer in a row are other data that looks like frames by chance
_MAX_GAP = 4096  # bytes between parts that may be padding or a small tag
_APE_TAG = b"APETAGEX"
_MAX_LEAD = 2**20  # bytes that are searched for the first frame, after any tag


class _Frame(NamedTuple):
    size: int
    samples: int


@cache
def _frame(header: bytes) -> _Frame:
    """What a frame's first three bytes say. Its size is 0 if they start no frame."""
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    bitrate, rate, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if header[1] < 0xE0 or version == 1 or layer not in (2, 3) or bitrate in (0, 15) or rate == 3:
        return _Frame(0, 0)
    table = f"MPEG-1, layer {'I' * layer}" if version == 3 else "MPEG-2"
    samples = 576 if layer == 3 and version != 3 else 1152
    hertz = _RATES[rate] // _RATE_DIVISORS[version]
    return _Frame(samples * 125 * _KILOBITS[table][bitrate - 1] // hertz + padding, samples)


def after_id3(data: Bytes, start: int) -> int:
    """The place after any ID3v2 tags at ``start``."""
    while len(header := data[start : start + 10]) == 10 and header.startswith(b"ID3"):
        start += 10 + sum((byte & 0x7F) << 7 * k for k, byte in enumerate(header[:5:-1]))
    return start


def _declared_frames(data: Bytes, start: int) -> int | None:
    """The frames that a Xing header in the frame at ``start`` says follow it."""
    header = re.search(rb"\0\0(?:Xing|Info)\0\0\0(.)(.{4})", data[start : start + 52], re.DOTALL)
    if header is None or not header[1][0] & 1:
        return None
    return int.from_bytes(header[2]) or None


def _walk(data: Bytes, start: int, most: int | None) -> tuple[int, int]:
    """Follow whole frames from ``start``. Returns where they stop, and how many there are."""
    place, count, end = start, 0, len(data)
    while count != most and place + 4 <= end and data[place] == 0xFF:
        size = _frame(data[place : place + 3]).size
        if not size or place + size > end:
            break
        place += size
        count += 1
    return place, count


def mp3_parts(data: Bytes, path: str) -> Iterator[Part]:
    """Each unbroken run of frames. Files that were joined give one each."""
    place = last_stop = after_id3(data, 0)
    first, limit = True, place + _MAX_LEAD
    while found := _FRAME_OR_TAG.search(data, place, limit):  # type: ignore[call-overload]
        start = found.start()
        if found[0].startswith(b"ID3") and start - last_stop < _MAX_GAP:
            place = last_stop = max(after_id3(data, start), start + 1)
            continue
        declared = _declared_frames(data, start)
        stop, count = _walk(data, start, declared and declared + 1)
        if count < min(_LEAST_FRAMES, declared or _LEAST_FRAMES):
            place = start + 1
            continue
        if declared and count < declared:  # some encoders count the header's own frame
            raise truncated(path, f"it has {count - 1} of its {declared} frames")
        if not first and start - last_stop > _MAX_GAP and data.find(_APE_TAG, last_stop, start) < 0:
            raise truncated(path, f"bytes {last_stop} to {start} are not audio")
        samples = None if declared else count * _frame(found[0]).samples
        yield Part(start, stop, "mp3", samples)
        place = last_stop = stop
        first, limit = False, len(data)

"""Find the audio in a file's bytes, and check it against the length that the file declares.

libsndfile reads a cut file without complaint, trusts a size that a program writing to a pipe
could not fill in, and stops at the end of the first of several files that were joined.
"""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from fastfa.errors import FastfaError
from fastfa.files import PathLike, open_binary
from fastfa.io.audio.mp3 import after_id3, mp3_parts
from fastfa.io.audio.part import Bytes, Part, truncated

# FFmpeg is always told the container. Left to guess, it would follow a playlist to other files.
_FFMPEG_SIGNATURES = {
    "matroska": rb"\x1a\x45\xdf\xa3",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "amr": rb"#!AMR",
    "asf": rb"\x30\x26\xb2\x75",
}
_OTHER_CONTAINER = rb"RIFF|RF64|FORM|caff|fLaC|OggS|NIST|\.snd|....ftyp|\x1a\x45\xdf\xa3"
_OGG_FOR_FFMPEG = rb"\x7fFLAC|Speex   "  # codecs that libsndfile lacks in these two containers
_CAF_FOR_FFMPEG = (b"alac", b"aac ", b"opus", b"ima4")
_END_OF_STREAM = 4  # a flag of an Ogg page
_SLACK = 512  # bytes that a size may overstate, as when a writer counts its header
_MAX_TRAILER = 4096  # bytes after the audio that may be a recorder's own notes
_SPHERE_HEADER = 1024


class _Chunks(NamedTuple):
    """The layout of a container that is a row of named chunks."""

    first: int  # the place of the first chunk
    name_length: int
    size_format: str
    alignment: int
    audio_name: bytes = b"data"
    size_includes: int = 0  # bytes of the chunk's own header

    @property
    def header(self) -> int:
        return self.name_length + struct.calcsize(self.size_format)

    def size_at(self, data: Bytes, place: int) -> int:
        """The bytes that the chunk at ``place`` declares after its header."""
        (size,) = struct.unpack_from(self.size_format, data, place + self.name_length)
        return max(0, size - self.size_includes)

    def after(self, place: int, size: int) -> int:
        """The place of the chunk that follows the one at ``place``."""
        return place + self.header + size + -size % self.alignment


_CHUNKED = {
    b"RIFF": _Chunks(12, 4, "<I", 2),
    b"RIFX": _Chunks(12, 4, ">I", 2),
    b"RF64": _Chunks(12, 4, "<I", 2),
    b"riff": _Chunks(40, 16, "<Q", 8, size_includes=24),
    b"FORM": _Chunks(12, 4, ">I", 2, b"SSND"),
    b"caff": _Chunks(8, 4, ">Q", 1),
}


def is_shorten(path: PathLike) -> bool:
    """Whether a file is Shorten-compressed SPHERE, which libsndfile cannot decode."""
    with open_binary(path) as file:
        head = file.read(_SPHERE_HEADER)
    return head.startswith(b"NIST") and b"shorten" in head


def find_parts(data: Bytes, path: str, offset: int | None = None) -> list[Part]:
    """The parts of a file in order or, with an ``offset``, the WAV there in a Kaldi archive."""
    if offset is not None:
        return [_archived_wav(data, path, offset)]
    start = after_id3(data, 0)
    head = data[start : start + 16]
    whole = [Part(start, len(data))]
    if head.startswith(b"caff") and data[start + 28 : start + 32] in _CAF_FOR_FFMPEG:
        return [replace(x, demuxer="caf") for x in _joined(_chunked_part, data, path, start)]
    if head[:4] in _CHUNKED:
        return _joined(_chunked_part, data, path, start)
    if head.startswith(b"NIST"):
        return _joined(_sphere_part, data, path, start)
    if head.startswith(b".snd"):
        return _joined(_au_part, data, path, start)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"free", b"wide"):
        return _joined(_mp4_part, data, path, start)
    if head.startswith(b"OggS"):
        return _ogg_parts(data, path, start)
    if head.startswith(b"fLaC"):
        return _between(data, [start, *_places(data, b"fLaC\0\0\0\x22", start + 1)])
    for demuxer, signature in _FFMPEG_SIGNATURES.items():
        if re.match(signature, head):
            return [Part(start, len(data), demuxer)]
    if start or head.startswith(b"\xff") or path.lower().endswith(".mp3"):
        return list(mp3_parts(data, path)) or whole
    return whole


def _is_placeholder(size: int) -> bool:
    """Programs that write to a pipe declare about the most that 31, 32, 63 or 64 bits hold."""
    return size >= 2**62 or any(abs(size - 2**bits) <= 2**24 for bits in (31, 32))


def _check_size(declared: int, present: int, path: str) -> None:
    if declared > present + _SLACK and not _is_placeholder(declared):
        raise truncated(path, f"it has {max(present, 0)} of its {declared} bytes of audio")


def _joined(
    part_at: Callable[[Bytes, str, int], Part], data: Bytes, path: str, start: int
) -> list[Part]:
    """The files of one kind that follow each other. There is nearly always just one."""
    parts = [part_at(data, path, start)]
    while parts[-1].stop < len(data):
        parts.append(part_at(data, path, parts[-1].stop))
    return parts


def _up_to_next(data: Bytes, start: int, stop: int) -> Part:
    """The part that ends at ``stop`` if a file of its kind starts there, else at the end."""
    followed = stop > start and data[stop : stop + 4] == data[start : start + 4]
    return Part(start, stop if followed else len(data))


def _sphere_part(data: Bytes, path: str, start: int) -> Part:
    first = start + _SPHERE_HEADER
    head = data[start:first]
    if b"shorten" in head:
        raise FastfaError(
            f"{path} is Shorten-compressed SPHERE: convert it with "
            "'sph2pipe -f wav -p IN.sph OUT.wav' or 'ffmpeg -i IN.sph OUT.wav'"
        )
    fields = dict(re.findall(rb"^(\w+) -(?:i|s\d+) (\d{1,9})\s*$", head, re.MULTILINE))
    declared = int(fields.get(b"sample_count", 0)) * int(fields.get(b"sample_n_bytes", 1))
    if first + declared != len(data):  # else the count is of all channels, as in older corpora
        declared *= int(fields.get(b"channel_count", 1))
    _check_size(declared, len(data) - first, path)
    return _up_to_next(data, start, first + declared)


def _au_part(data: Bytes, path: str, start: int) -> Part:
    first = start + int.from_bytes(data[start + 4 : start + 8])
    declared = int.from_bytes(data[start + 8 : start + 12])
    _check_size(declared, len(data) - first, path)
    return _up_to_next(data, start, first + declared)


def _mp4_part(data: Bytes, path: str, start: int) -> Part:
    """A row of boxes, each of which opens with its size and its name."""
    place = start
    while re.fullmatch(rb"\w{4}", name := data[place + 4 : place + 8]):
        if name == b"ftyp" and place > start:
            return Part(start, place, "mov")
        size = int.from_bytes(data[place : place + 4])
        if size == 1:
            size = int.from_bytes(data[place + 8 : place + 16])
        if size < 8:  # it runs to the end
            break
        if name in (b"mdat", b"moov"):
            _check_size(size, len(data) - place, path)
        place += size
    return Part(start, len(data), "mov")


def _archived_wav(data: Bytes, path: str, offset: int) -> Part:
    head = data[offset : offset + 8]
    if not head.startswith(b"RIFF"):
        raise FastfaError(f"{path} has no WAV at byte {offset}: write its index again")
    size = len(head) + int.from_bytes(head[4:], "little")
    if offset + size > len(data):
        raise truncated(path, f"it ends within the WAV at byte {offset}")
    return Part(offset, offset + size)


def _chunked_part(data: Bytes, path: str, start: int) -> Part:
    """The WAV, AIFF, CAF or the like at ``start``, up to the next one or to the end."""
    magic, end = data[start : start + 4], len(data)
    chunks = _CHUNKED[magic]
    place = start + chunks.first
    while place + chunks.header <= end and data[place : place + 4] != chunks.audio_name:
        place = chunks.after(place, chunks.size_at(data, place))
    if place + chunks.header > end:  # malformed: libsndfile reads it anyway, or says why not
        return Part(start, end)

    size_place, size_format = place + chunks.name_length, chunks.size_format
    declared, present = chunks.size_at(data, place), end - place - chunks.header
    if magic == b"RF64" and start + 36 <= end:  # its true size is in the chunk that comes first
        size_place, size_format = start + 28, "<Q"
        (declared,) = struct.unpack_from(size_format, data, size_place)
    _check_size(declared, present, path)

    if declared <= present:
        rest = _after_chunks(data, chunks, chunks.after(place, declared))
        if data[rest : rest + 4] == magic:
            return Part(start, rest)
        if re.match(_OTHER_CONTAINER, data[rest : rest + 8]):
            raise FastfaError(f"{path} joins files of different formats: convert each to WAV first")
        is_short = declared and end - rest <= _MAX_TRAILER
        if rest >= end or is_short or _is_note(data[rest : rest + _MAX_TRAILER]):
            return Part(start, end)
    # The audio runs to the end: the header was written to a pipe, or before the recording ended.
    size = present + chunks.size_includes
    if size >= 2 ** (8 * struct.calcsize(size_format)):
        raise FastfaError(f"{path} is too large for its container: convert it to RF64 or FLAC")
    return Part(start, end, patch=(size_place, struct.pack(size_format, size)))


def _is_note(rest: bytes) -> bool:
    """Whether what follows the audio is a tag or text. A-law silence is one letter, repeated."""
    is_text = re.match(rb"[\s -~]{256}", rest) and len(set(rest)) > 8
    return rest.startswith((b"ID3", b"TAG", b"APETAGEX", b"<?xml")) or bool(is_text)


def _after_chunks(data: Bytes, chunks: _Chunks, place: int) -> int:
    """Skip whole chunks, such as tags, that follow the audio."""
    while place + chunks.header <= len(data):
        name, size = data[place : place + 4], chunks.size_at(data, place)
        fits = place + chunks.header + size <= len(data) + _SLACK
        if name in _CHUNKED or not (fits and re.fullmatch(rb"[\w ()]{4}", name)):
            break
        place = chunks.after(place, size)
    return place


def _places(data: Bytes, signature: bytes, start: int) -> Iterator[int]:
    while (start := data.find(signature, start)) >= 0:
        yield start
        start += 1


def _between(data: Bytes, starts: list[int]) -> list[Part]:
    return [Part(start, stop) for start, stop in pairwise([*starts, len(data)])]


def _ogg_parts(data: Bytes, path: str, start: int) -> list[Part]:
    """The links of a chain. Each opens with the first page of one stream or of several."""
    first_page = b"OggS\0\2"
    starts = [start]
    for place in _places(data, first_page, start + 1):
        before = data.rfind(b"OggS", start, place)
        if data[before : before + len(first_page)] != first_page:
            starts.append(place)
    parts = _between(data, starts)
    for part in parts:
        page = max(part.start, data.rfind(b"OggS\0", part.start, part.stop))
        table = page + 27  # the header's last byte counts the sizes in this table
        count = data[table - 1] if table <= part.stop else 0
        stop = table + count + sum(data[table : table + count])
        if stop > part.stop:
            raise truncated(path, "it ends within a page")
        if stop + _SLACK < part.stop and not data[page + 5] & _END_OF_STREAM:
            raise truncated(path, f"its last {part.stop - stop} bytes are not audio")
    if re.search(_OGG_FOR_FFMPEG, data[start : start + 40]):
        return [replace(part, demuxer="ogg") for part in parts]
    return parts

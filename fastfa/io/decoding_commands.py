"""Understand the commands in a wav.scp that only decode one file. Nothing is ever run."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from fastfa.io.audio import Audio
from fastfa.io.samples import MAX_RATE, MIN_RATE

_RATE = r"(?P<rate>\d{1,6}(\.\d+)?k?)"
_SOX_INPUT = r"(-t|--type)\n?(wav|flac|sph|mp3|ogg|vorbis|opus|aiff?|au|caf|w64)|-V\d?|-[qDGR]"

# For each program, what it may be told before its input, and after. Words end in newlines here.
_GRAMMARS = {
    "cat": ("", ""),
    "sph2pipe": (r"-f\n?(wav|rif|sph)|-[pua]|-c\n?(?P<channel>[12])",) * 2,
    "flac": (r"-[cdsf]+|--(decode|stdout|silent|totally-silent|force)",) * 2,
    "sox": (
        _SOX_INPUT,
        rf"{_SOX_INPUT}|-|(-b|--bits)\n?(16|24|32)|(-e|--encoding)\n?(signed|float)[-a-z]*"
        rf"|(-r|--rate|rate(\n-[hv])?)\n?{_RATE}|(?P<mix>(-c|--channels|channels)\n?1|remix\n(-|1,2|1-2))"
        r"|remix\n(?P<channel>[1-9])",
    ),
    "ffmpeg": (
        r"-(v|loglevel|threads)\n\w+|-(nostdin|hide_banner|y|i)",
        r"-(v|loglevel|threads|ab|b:a)\n\w+|-(nostdin|hide_banner|y|vn)|-|pipe:1?|/dev/stdout"
        rf"|-f\nwav|-(acodec|c:a|codec:a)\npcm_[sf](16|24|32)le|-ar\n{_RATE}|(?P<mix>-ac\n1)"
        r"|-map_channel\n0\.0\.(?P<from_zero>\d)",
    ),
}


def decoded_audio(command: str) -> Audio | None:
    """What a command would give, if all it does is decode, mix or resample one file."""
    command = re.sub(r"\s2>\s*/dev/null", "", command)
    try:
        program, *words = shlex.split(command)
    except ValueError:
        return None
    name = Path(program).name
    if name not in _GRAMMARS or re.search(r"[|;&<>`$]", command):
        return None
    if name == "flac" and not any(re.fullmatch(r"-\w*d\w*|--decode", word) for word in words):
        return None  # it encodes
    before, after = _GRAMMARS[name]
    settings: dict[str, str] = {}
    text = _take_options(before, "".join(f"{word}\n" for word in words), settings)
    path, _, text = text.partition("\n")
    if not path or path.startswith("-") or _take_options(after, text, settings):
        return None
    return _with_settings(Audio(path), settings)


def _take_options(pattern: str, text: str, settings: dict[str, str]) -> str:
    """Read options from the start of ``text`` into ``settings``, and return the rest."""
    while pattern and (match := re.match(f"({pattern})\n", text)):
        settings |= {name: value for name, value in match.groupdict().items() if value}
        text = text[match.end() :]
    return text


def _with_settings(audio: Audio, settings: dict[str, str]) -> Audio | None:
    if "channel" in settings:
        audio = replace(audio, channel=int(settings["channel"]))
    elif "from_zero" in settings:
        audio = replace(audio, channel=int(settings["from_zero"]) + 1)
    elif "mix" in settings:
        audio = replace(audio, channel="mix")
    if "rate" not in settings:
        return audio
    rate = round(float(settings["rate"].replace("k", "e3")))
    return replace(audio, rate=rate) if MIN_RATE <= rate <= MAX_RATE else None

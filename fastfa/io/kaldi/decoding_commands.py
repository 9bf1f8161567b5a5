"""Understand the commands in a wav.scp that only decode one file. Nothing is ever run."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from fastfa.io.audio import Audio
from fastfa.io.audio.samples import MAX_RATE, MIN_RATE

_RATE = r"(?P<rate>\d{1,6}(\.\d+)?k?)"
_LOSSLESS = "wav|wavpcm|flac|sph|aiff?|au|caf|w64"
_SOX_GLOBAL = r"-V\d?|-[qDGR]"
# For each program, what it may be told before its input, and after. Words end in newlines here.
# A named group is a setting.
_GRAMMARS = {
    "cat": ("", ""),
    "sph2pipe": (r"-f\n?(wav|rif|sph)|-p|-c\n?(?P<channel>[12])",) * 2,
    "flac": (r"-[cdsf]+|--(decode|stdout|silent|totally-silent|force)",) * 2,
    "sox": (
        rf"{_SOX_GLOBAL}|(-t|--type)\n?({_LOSSLESS}|mp3|ogg|vorbis|opus)",
        rf"{_SOX_GLOBAL}|(-t|--type)\n?({_LOSSLESS})|-|(-b|--bits)\n?(16|24|32)"
        rf"|(-e|--encoding)\n?(signed|float)[-a-z]*|(-r|--rate|rate(\n-[hv])?)\n?{_RATE}"
        r"|(?P<mono>(-c|--channels)\n?1)|(?P<mix>channels\n1|remix\n-)"
        r"|remix\n(?P<first_two>1[,-]2)|remix\n(?P<channel>[1-9])",
    ),
    "ffmpeg": (
        r"-(v|loglevel|threads)\n\w+|-(nostdin|hide_banner|y|i)",
        r"-(v|loglevel|threads|ab|b:a)\n\w+|-(nostdin|hide_banner|y|vn)|-|pipe:1?|/dev/stdout"
        rf"|-f\nwav|-(acodec|c:a|codec:a)\npcm_[sf](16|24|32)le|-ar\n{_RATE}"
        r"|(?P<stereo_to_mono>-ac\n1)|-map_channel\n0\.0\.(?P<from_zero>\d)",
    ),
}
Settings = list[tuple[str, str]]  # the name and the text of each, in the command's order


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
    settings: Settings = []
    text = _take_options(before, "".join(f"{word}\n" for word in words), settings)
    path, _, text = text.partition("\n")
    if not path or path.startswith("-") or _take_options(after, text, settings):
        return None
    return _with_settings(Audio(path), settings)


def _take_options(pattern: str, text: str, settings: Settings) -> str:
    """Read options from the start of ``text`` into ``settings``, and return the rest."""
    while pattern and (match := re.match(f"({pattern})\n", text)):
        settings += [(name, value) for name, value in match.groupdict().items() if value]
        text = text[match.end() :]
    return text


def _with_settings(audio: Audio, settings: Settings) -> Audio | None:
    """The audio after a command's settings, or None if they do one thing twice."""
    rates = {round(float(text.replace("k", "e3"))) for name, text in settings if name == "rate"}
    # The output's format applies last, and so changes nothing once a channel is chosen.
    formats = [x for x in settings if x[0] in ("mono", "stereo_to_mono")]
    effects = [x for x in settings if x[0] != "rate" and x not in formats]
    if len(effects) > 1 or len(rates) > 1 or not all(MIN_RATE <= x <= MAX_RATE for x in rates):
        return None
    audio = replace(audio, rate=min(rates, default=None))
    match effects or formats:
        case [("channel", number), *_]:
            return replace(audio, channel=int(number))
        case [("from_zero", number), *_]:
            return replace(audio, channel=int(number) + 1)
        case [("first_two" | "stereo_to_mono", _), *_]:  # FFmpeg weights more channels unequally
            return replace(audio, channel="mix", most_channels=2)
        case [_, *_]:
            return replace(audio, channel="mix")
    return audio

"""Read audio files whole, or refuse them with the true cause.

``containers`` finds the parts of a file that hold audio and checks them against the lengths that
they declare, ``decoders`` decodes one part, and ``reading`` joins the parts into mono samples.
"""

from fastfa.io.audio.containers import is_shorten
from fastfa.io.audio.reading import Audio, probe_audio, read_audio

__all__ = ["Audio", "is_shorten", "probe_audio", "read_audio"]

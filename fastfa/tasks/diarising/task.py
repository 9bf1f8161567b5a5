"""Find who spoke when: divide each recording among its speakers, and name them."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from fastfa.base import check_count
from fastfa.compute.run import RunOptions
from fastfa.diarisation.counting import Counts
from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.inference.inputs import Data, as_data
from fastfa.io.lists.rttm import Turn
from fastfa.io.vectors import Vectors
from fastfa.system import System
from fastfa.tasks.common import as_system, uncalibrated_error
from fastfa.tasks.diarising.conversations import conversations_in, within_speech
from fastfa.tasks.diarising.found import Found
from fastfa.tasks.diarising.from_audio import AudioDiariser
from fastfa.tasks.diarising.from_vectors import from_vectors
from fastfa.tasks.diarising.naming import name_speakers
from fastfa.tasks.gallery import Gallery, check_prior

log = logging.getLogger(__name__)

_MOST_SPEAKERS = 200  # that may be asked for


def diarise(
    model: System | PathLike,
    data: Data,
    *,
    segments: PathLike | None = None,
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    speech: Iterable[Turn] | PathLike | None = None,
    link: bool = False,
    gallery: Gallery | PathLike | None = None,
    prior: float | None = None,
    sex: str | None = None,
    skip_unusable: bool = False,
    **run: Unpack[RunOptions],
) -> list[Turn]:
    """Find who spoke when.

    Parameters
    ----------
    model
        A trained system, or what ``load`` takes.
    data
        Audio or, with ``segments``, the vectors of short windows.
    segments
        A file of lines ``window recording start end``.
    speakers, min_speakers, max_speakers
        Their number in each recording, or limits on it, if they are known.
    speech
        Turns, or their RTTM file, that mark the speech in the audio. Their names are ignored.
    link
        Give a person the same name in all the recordings.
    gallery, sex
        A gallery, or its file, names the speakers that it knows, as ``Gallery.identify`` does.
    prior
        The probability that a speaker is in the gallery. The default is 0.2 for a gallery of one,
        and rises towards 0.8 with its size.
    skip_unusable, **run
        As in ``Verifier.fit``.

    Returns
    -------
    list of Turn
        A recording is named by its stem. Its speakers are "speaker1", "speaker2" and so on, as they
        first speak. Turns overlap only in a call that has a side in each channel. Cuts of one file
        are diarised together, with times from the file's start.

    Examples
    --------
    >>> fastfa.diarise(model, "a.wav")[0].speaker
    'speaker1'
    """
    model, counts = as_system(model), _counts(speakers, min_speakers, max_speakers)
    if prior is not None:
        check_prior(prior)
    if not (gallery is None or isinstance(gallery, Gallery)):
        gallery = Gallery.load(gallery, model)
    if link and not model.calibrated:
        raise uncalibrated_error("`link`")
    data = as_data(data, skip_unusable=skip_unusable)
    if isinstance(data, Vectors) == (segments is None):
        raise FastfaError("give audio, or else the vectors of windows with their `segments`")
    with model.engine(**run) as engine:
        if isinstance(data, Vectors):
            if speech is not None:
                raise FastfaError("`speech` goes with audio: leave out the other windows instead")
            results = dict(
                from_vectors(engine.first, data, Path(segments or ""), counts, skip_unusable)
            )
        else:
            conversations = conversations_in(data)
            if speech is not None:
                conversations = within_speech(conversations, speech)
            diariser = AudioDiariser(engine, data, counts, link or gallery is not None, sex)
            results = dict(diariser.results(conversations, skip_unusable))
        names = name_speakers(engine, list(results.values()), gallery, prior, link)
    turns = []
    for (recording, found), own_names in zip(results.items(), names, strict=True):
        _warn_of_unmet_counts(recording, found, counts)
        turns += found.turns(recording, own_names)
    return turns


def _counts(speakers: int | None, least: int | None, most: int | None) -> Counts:
    for name, value in {"speakers": speakers, "min_speakers": least, "max_speakers": most}.items():
        check_count(name, value)
    if speakers and (least or most):
        raise FastfaError("give `speakers`, or else `min_speakers` and `max_speakers`")
    counts = Counts(speakers or least or 1, speakers or most or Counts().most)
    if counts.least > counts.most:
        raise FastfaError(f"`min_speakers` is {least}, above `max_speakers` of {most}: swap them")
    if counts.least > _MOST_SPEAKERS:
        raise FastfaError(
            f"{counts.least} speakers are over the limit: ask for {_MOST_SPEAKERS} or fewer"
        )
    return counts


def _warn_of_unmet_counts(recording: str, found: Found, counts: Counts) -> None:
    count = len(found.in_order())
    if count > counts.most:
        log.warning(f"{recording} is a call with speech on both sides, so it has {count} speakers")
    elif count < counts.least:
        log.warning(
            f"only {count} of the {counts.least} speakers in {recording} could be told apart: the "
            "rest say too little, or sound too like the others"
        )

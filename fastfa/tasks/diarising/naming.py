"""Name the speakers of some recordings: from a gallery, or else by number."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from fastfa.base import Array
from fastfa.inference.engine import Engine
from fastfa.inference.router import Router
from fastfa.io.vectors import Vectors
from fastfa.tasks.clustering import groups_apart
from fastfa.tasks.common import rows_by_speaker
from fastfa.tasks.diarising.found import Found
from fastfa.tasks.gallery import PRIOR, Gallery, Identification

_OTHER_SPEAKERS = 3  # in a usual conversation


def name_speakers(
    engine: Engine | Router,
    results: Sequence[Found],
    gallery: Gallery | None,
    prior: float | None,
    link: bool,
) -> list[list[str]]:
    """The names of each recording's speakers. With ``link``, a person has one name in them all."""
    sizes = [len(found.voices) for found in results]
    recordings, firsts = np.arange(len(results)).repeat(sizes), np.cumsum([0, *sizes])
    voices = [voice for found in results for voice in found.voices]
    heard = np.flatnonzero([voice is not None for voice in voices])
    people, known = np.arange(len(voices)), dict[int, str]()
    if len(heard):
        vectors = Vectors.join(voices[k].relabelled(ids=[str(k)]) for k in heard)  # type: ignore[union-attr]
        if link:
            people[heard] = len(voices) + groups_apart(engine, vectors, recordings[heard])
        if gallery is not None:
            seconds = np.concatenate([found.seconds() for found in results])
            answers = gallery.identify_voices(vectors, prior or _usual_prior(len(gallery)))
            places = np.zeros_like(heard) if link else recordings[heard]
            known = _known(answers, people[heard], seconds[heard], places)

    names, free = [], _numbered_names(gallery)
    for found, first in zip(results, firsts, strict=False):
        free = free if link else _numbered_names(gallery)
        own = people[first : first + len(found.voices)].tolist()
        for person in (own[label] for label in found.in_order()):
            known[person] = known.get(person) or next(free)
        names.append([known.get(person, "") for person in own])
    return names


def _usual_prior(enrolled: int) -> float:
    """A conversation has several speakers, and a small gallery cannot hold most of them."""
    return PRIOR * enrolled / (enrolled + _OTHER_SPEAKERS)


def _known(
    answers: Sequence[Identification], people: Array, seconds: Array, places: Array
) -> dict[int, str]:
    """Name each person whose voices have a mean probability over a half, by their seconds.

    The people of one place are different, so a name that fits several goes to the likeliest.
    """
    candidates = []
    for rows in rows_by_speaker(np.unique(people, return_inverse=True)[1]):
        for name in {answers[row].speaker for row in rows} - {None}:
            chances = [answers[row].speakers.get(name, 0) for row in rows]
            probability = np.average(chances, weights=seconds[rows] + 1e-9)
            candidates.append((probability, name, people[rows[0]], places[rows[0]]))
    known, taken = {}, set()
    for probability, name, person, place in sorted(candidates, reverse=True):
        if probability > 0.5 and (name, place) not in taken:
            known[int(person)] = name
            taken.add((name, place))
    return known


def _numbered_names(gallery: Gallery | None) -> Iterator[str]:
    """Give "speaker1", "speaker2" and so on, but none that a gallery has."""
    taken = set() if gallery is None else {name.casefold() for name in gallery.speakers}
    yield from (name for number in count(1) if (name := f"speaker{number}") not in taken)

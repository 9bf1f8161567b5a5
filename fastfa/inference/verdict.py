"""The outcome of one trial."""

from typing import NamedTuple, Self

from fastfa.evaluation.metrics import Cost


class Heard(NamedTuple):
    """What was used of one side of a trial.

    Attributes
    ----------
    seconds
        Of speech, or None if that is unknown.
    condition
        "clean", which means like the training recordings; "room", "noise", "babble", "telephone",
        "distorted", "muffled" or "processed"; "recalibrated", for a domain that ``calibrate``
        added; or "unfamiliar". None if the model cannot tell.
    novelty
        From 0, for audio like that of training, to 4. If both sides have over about 1, or either
        over 2, the ratio is much weakened.
    two_voices
        Whether a recording seems to hold two people, which makes the score meaningless.
    """

    seconds: float | None
    condition: str | None = None
    novelty: float | None = None
    two_voices: bool = False


class _Decision(NamedTuple):
    score: float
    calibrated: bool
    threshold: float | None
    same: bool | None


class Verdict(_Decision):
    """The outcome of one trial. It is a tuple of its first four attributes.

    Attributes
    ----------
    score
        A natural-log likelihood ratio if it is ``calibrated``. Higher means more alike.
    calibrated
        Without calibration no threshold holds, and the next two are None.
    threshold
        The Bayes threshold for the application's prior and costs.
    same
        Whether the score reaches it.
    enrol, test
        What was ``Heard`` on each side.
    """

    enrol: Heard
    test: Heard

    @classmethod
    def of(cls, score: float, cost: Cost | None, enrol: Heard, test: Heard) -> Self:
        """Decide for an application or, without one, leave a raw score undecided."""
        if cost is None:
            verdict = cls(score, False, None, None)
        else:
            verdict = cls(score, True, cost.threshold, score >= cost.threshold)
        verdict.enrol, verdict.test = enrol, test
        return verdict

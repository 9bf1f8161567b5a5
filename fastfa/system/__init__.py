"""A system: a front end, a UBM and a list of branches, each an embedding and its back end.

Training reads in this order:

- ``recipe`` turns options into untrained stages;
- ``training`` trains them, on the frames of ``speech`` and ``training_frames``, within ``budget``;
- ``calibrating`` holds speakers out, and learns fusion and calibration from their trials.

What it gives is an ``extractor`` (audio to vectors) and a ``scorer`` (vectors to scores). To score
a list, ``matching`` finds its recordings and ``scoring`` runs the two, in ``blocks``.
"""

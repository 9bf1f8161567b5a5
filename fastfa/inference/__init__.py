"""Use a trained system.

The ``engine`` embeds recordings with an ``extractor``, and scores them with a ``scorer``. For a
system by sex, the ``router`` does the same with two engines.
"""

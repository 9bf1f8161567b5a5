"""Train a system. ``train`` names the steps.

``options`` are checked and turned into a ``plan`` of untrained ``stages``. Training computes the
``frames``, trains the embeddings by ``cross_fitting``, and then the ``backends`` and calibration.
"""

"""From vectors to raw scores.

``protocol`` says what a back end must do, and ``vector_backend`` is the usual one. Every PLDA
ends in a ``comparison``, and most start with a ``chain`` of linear steps.
"""

"""Damaged copies of speech, made from seeds.

``rooms``, ``noises``, ``channels`` and ``faults`` have the kinds, and ``damage`` combines them.
"""

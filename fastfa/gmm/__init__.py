"""Frames to statistics: the universal background model and Baum-Welch statistics."""

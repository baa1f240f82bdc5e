"""Distances, nearest neighbours, the gallery and its thresholds."""

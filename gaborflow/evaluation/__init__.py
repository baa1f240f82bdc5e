"""Protocols, measures, and the hold-out that calibrates a model."""

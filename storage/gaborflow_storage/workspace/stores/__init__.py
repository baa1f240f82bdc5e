"""Stacks and features in Zarr."""

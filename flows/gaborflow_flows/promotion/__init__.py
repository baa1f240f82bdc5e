"""Judging a candidate by what users would lose: `evidence` measures it, and `rule` decides."""

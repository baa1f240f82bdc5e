"""The workspace: its layout, lock, models, people and cache."""

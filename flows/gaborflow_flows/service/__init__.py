"""The HTTP service of `gaborflow serve`, and its page."""

"""Starts a program for `tracekit record`, and sees it to its end. Never imports torch."""

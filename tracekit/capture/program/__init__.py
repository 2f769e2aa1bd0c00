"""Runs inside a program that `tracekit record` started: finds its steps, and ends it."""

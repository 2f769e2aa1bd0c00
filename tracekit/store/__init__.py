"""Reads traces and run folders into the event table."""

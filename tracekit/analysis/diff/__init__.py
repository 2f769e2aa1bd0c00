"""Compares two sides of one or more runs each."""

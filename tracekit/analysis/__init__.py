"""Turns the event table into figures. Returns data and never prints."""

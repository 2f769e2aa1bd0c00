"""The objects that users hold: they join analysis to rendering and export."""

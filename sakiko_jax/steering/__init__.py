"""Directions that travel: between runs, files and other tools."""

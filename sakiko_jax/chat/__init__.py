"""Replies back to the actions that they take."""

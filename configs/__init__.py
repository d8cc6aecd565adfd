"""Bundled preregistrations: one `get_config()` a file."""

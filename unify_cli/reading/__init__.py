"""Reads files as people really save them, and refuses what could be read two ways."""

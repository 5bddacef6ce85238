"""Finds the eager steps that did a capture's work."""

"""Reads the program's source and variables, without running its code or holding its data."""

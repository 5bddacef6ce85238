"""`graphwarden.verify`: captures a step again, and compares it with its graph."""

"""What every check shares: running commands, reading reports, and recording verdicts."""

//! Signals and exit statuses pass through `run` unchanged.

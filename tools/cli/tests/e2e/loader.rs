//! A driver behind a loader, as on WSL2.

//! graphwarden

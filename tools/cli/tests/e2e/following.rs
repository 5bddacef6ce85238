//! Processes that use CUDA and cannot be followed.

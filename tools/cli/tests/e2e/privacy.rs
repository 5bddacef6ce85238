//! What reports and recordings keep of kernel arguments.

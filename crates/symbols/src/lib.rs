//! Finds binaries and debug files, and turns addresses into names.

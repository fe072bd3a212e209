//! CPython frames, read through the memory trait.

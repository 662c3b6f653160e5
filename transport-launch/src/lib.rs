//! Who am I, where are the others, and are they alive.

pub mod library;

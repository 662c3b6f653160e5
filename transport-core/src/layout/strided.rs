//! Copies of evenly spaced blocks.

//! The built-in master for commands and arrays.

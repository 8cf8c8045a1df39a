//! The queue file.

/// A queue file that has been read and checked. The default is one queue, `root.default`, open to
/// all. `QueueConfig::parse(&str) -> Result<QueueConfig, ConfigError>` reads a file's text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueConfig {}

/// What is wrong with a queue file, and on which line.
pub type ConfigError = clew_config::SyntaxError;

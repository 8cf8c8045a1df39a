//! Where something is. Nothing in a URL is escaped: a path is as `hadoop fs` or `aws s3` takes it.

use std::{fmt, path, str::FromStr};

use clew_proto::limits::{Invalid, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scheme {
    File,
    Hdfs,
    S3,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Url {
    pub scheme: Scheme,
    /// A NameNode or a name service, or a bucket. Empty for a disk, and for the default HDFS.
    pub authority: String,
    /// Absolute, with no slash at its end unless it is the root.
    pub path: String,
}

impl Url {
    pub fn join(&self, name: &str) -> Self {
        self.with_path(format!("{}/{name}", self.path.trim_end_matches('/')))
    }

    pub fn with_path(&self, path: String) -> Self {
        Self { scheme: self.scheme, authority: self.authority.clone(), path }
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// Text with no scheme is a path on this machine.
impl FromStr for Url {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let (authority, path) = match scheme {
            "" => {
                let path = path::absolute(text.strip_prefix("file:").unwrap_or(text));
                let path = path.ok().and_then(|path| path.into_os_string().into_string().ok());
                ("", path.ok_or_else(|| Invalid(format!("{text:?} is not a usable path")))?)
            }
            _ => rest.split_once('/').map_or((rest, String::new()), |(at, path)| (at, path.into())),
        };
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "" | "file" => Scheme::File,
            "hdfs" => Scheme::Hdfs,
            "s3" | "s3a" => Scheme::S3,
            _ => {
                Err(Invalid(format!("clew reads file://, hdfs:// and s3://, but not {scheme}://")))?
            }
        };
        require(scheme != Scheme::File || authority.is_empty(), || {
            format!("{text} names a host; for a path, write file:///{rest}")
        })?;
        require(scheme != Scheme::S3 || !authority.is_empty(), || format!("{text} has no bucket"))?;
        let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        Ok(Self { scheme, authority: authority.to_owned(), path: format!("/{}", parts.join("/")) })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, authority, path } = self;
        match scheme {
            Scheme::File => write!(f, "file://{path}"),
            Scheme::Hdfs => write!(f, "hdfs://{authority}{path}"),
            Scheme::S3 => write!(f, "s3://{authority}{path}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_place_read_alike_and_mistakes_are_named() {
        let read = |text: &str| text.parse::<Url>().map(|url| url.to_string()).map_err(|it| it.0);
        for (text, url) in [
            ("/a b/%41?#/", "file:///a b/%41?#"),
            ("file:/a//./b", "file:///a/b"),
            ("HDFS://head:8020", "hdfs://head:8020/"),
            ("hdfs:///a", "hdfs:///a"),
            ("s3a://bucket/a/", "s3://bucket/a"),
        ] {
            assert_eq!((read(text), read(url)), (Ok(url.into()), Ok(url.into())));
        }
        for (text, why) in [
            ("gs://a", "not gs://"),
            ("file://a/b", "file:///a/b"),
            ("s3:///a", "bucket"),
            ("", "usable"),
        ] {
            assert!(read(text).unwrap_err().contains(why), "{text}");
        }
    }
}

//! Sizes and CPU counts, written the same way on a command line and in a file.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A number of bytes. Every unit is binary: `512M`, `4g` and `4GiB`. The unit is required, since
/// other cluster managers read a bare `512` as MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// Thousandths of a CPU, written as `2` or `0.25`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CpuCount(pub u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("{0:?} is not a size; write one like 512M or 4GiB")]
    Size(String),
    #[error("the size {0:?} needs a unit, as in {0}M")]
    BareSize(String),
    #[error("{0:?} is not a number of CPUs; write one like 2 or 0.5, in steps of 0.001")]
    Cpus(String),
}

impl Size {
    pub const fn mib(mib: u64) -> Self {
        Self(mib << 20)
    }

    pub const fn gib(gib: u64) -> Self {
        Self(gib << 30)
    }

    /// Whole MiB, rounded up.
    pub fn to_mib(self) -> u64 {
        self.0.div_ceil(1 << 20)
    }
}

impl FromStr for Size {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let text = text.trim();
        match parse_size::Config::new().with_binary().parse_size(text) {
            Ok(1..) if !text.ends_with(char::is_alphabetic) => {
                Err(UnitError::BareSize(text.to_owned()))
            }
            Ok(bytes) => Ok(Self(bytes)),
            Err(_) => Err(UnitError::Size(text.to_owned())),
        }
    }
}

/// Exact, so that it reads back as the same size.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = if self.0 == 0 { 0 } else { (self.0.trailing_zeros() / 10).min(4) };
        write!(f, "{}{}", self.0 >> (10 * power), ["B", "K", "M", "G", "T"][power as usize])
    }
}

impl FromStr for CpuCount {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let millis = text.trim().parse::<f64>().ok().map(|cpus| cpus * 1000.0);
        let whole = millis.filter(|millis| {
            (0.0..1e12).contains(millis) && (millis - millis.round()).abs() < 1e-3
        });
        whole
            .map(|millis| Self(millis.round() as u64))
            .ok_or_else(|| UnitError::Cpus(text.to_owned()))
    }
}

impl fmt::Display for CpuCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0 as f64 / 1000.0).fmt(f)
    }
}

/// Reads a string or a number as it would be read on a command line.
fn from_scalar<'de, D: Deserializer<'de>, T: FromStr<Err = UnitError>>(
    deserializer: D,
) -> Result<T, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    }
    .map_err(de::Error::custom)
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_scalar(deserializer)
    }
}

impl<'de> Deserialize<'de> for CpuCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_scalar(deserializer)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for CpuCount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0 as f64 / 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn sizes_are_binary_in_any_spelling() {
        for text in ["4g", "4G", "4GB", "4GiB", " 4 gib ", "4096M"] {
            assert_eq!(text.parse(), Ok(Size::gib(4)), "{text}");
        }
        assert_eq!("1.5k".parse(), Ok(Size(1536)));
    }

    #[test]
    fn doubtful_amounts_are_refused() {
        assert_eq!("512".parse::<Size>(), Err(UnitError::BareSize("512".into())));
        for text in ["", "M", "-1G", "4X", "99999999E"] {
            assert_eq!(text.parse::<Size>(), Err(UnitError::Size(text.into())));
        }
        for text in ["", "-1", "nan", "inf", "0.0004", "500m"] {
            assert_eq!(text.parse::<CpuCount>(), Err(UnitError::Cpus(text.into())));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn amounts_read_back(count in 0..1u64 << 30, shift in 0..33) {
            prop_assert_eq!(Size(count << shift).to_string().parse(), Ok(Size(count << shift)));
            prop_assert_eq!(CpuCount(count).to_string().parse(), Ok(CpuCount(count)));
        }
    }
}

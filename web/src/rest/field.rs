//! Reading the body of a request. YARN's JSON is XML's in disguise: a number may come as a string,
//! a list of one as that one, and a map as a list of entries.

use std::{collections::BTreeMap, str::FromStr};

use clew_proto::limits::{Invalid, require};
use serde_json::Value;

/// A part of a request, with the path by which an error names it.
pub struct Field<'a> {
    value: &'a Value,
    pub path: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub fn get(&self, name: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { value: &self.value[name], path: format!("{}{dot}{name}", self.path) }
    }

    pub fn required(self) -> Result<Self, Invalid> {
        require(!self.is_absent(), || format!("`{}` is missing", self.path)).map(|()| self)
    }

    pub fn is_absent(&self) -> bool {
        self.value.is_null()
    }

    /// 0 if it is absent.
    pub fn integer<T: FromStr + Default>(&self) -> Result<T, Invalid> {
        self.parse("a whole number")
    }

    /// False if it is absent.
    pub fn flag(&self) -> Result<bool, Invalid> {
        self.parse("true or false")
    }

    fn parse<T: FromStr + Default>(&self, wanted: &str) -> Result<T, Invalid> {
        if self.is_absent() {
            return Ok(T::default());
        }
        self.text()?.parse().map_err(|_| self.is_not(wanted))
    }

    /// Empty if it is absent.
    pub fn text(&self) -> Result<String, Invalid> {
        match self.value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) => Ok(self.value.to_string()),
            Value::Array(_) | Value::Object(_) => Err(self.is_not("a single value")),
        }
    }

    pub fn list(&self) -> impl Iterator<Item = Self> {
        let items = match self.value {
            Value::Null => &[],
            Value::Array(items) => &items[..],
            one => std::slice::from_ref(one),
        };
        items.iter().map(|value| Self { value, path: self.path.clone() })
    }

    pub fn texts(&self) -> Result<Vec<String>, Invalid> {
        self.list().map(|item| item.text()).collect()
    }

    pub fn map<T>(
        &self,
        read: impl Fn(&Self) -> Result<T, Invalid>,
    ) -> Result<BTreeMap<String, T>, Invalid> {
        // A plain object would otherwise be read as empty.
        let listed = self.value.as_object().is_some_and(|it| it.keys().all(|key| key == "entry"));
        if !listed && !self.is_absent() {
            return Err(self.is_not(r#"of the form {"entry": [{"key": ..., "value": ...}]}"#));
        }
        let pair = |it: Self| Ok((it.get("key").required()?.text()?, read(&it.get("value"))?));
        self.get("entry").list().map(pair).collect()
    }

    pub fn is_not(&self, wanted: &str) -> Invalid {
        Invalid(format!("`{}` is not {wanted}", self.path))
    }
}

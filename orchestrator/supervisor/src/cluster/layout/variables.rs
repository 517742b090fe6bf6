//! A launcher's environment variables.

use std::str::FromStr;

pub struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    pub fn text(&self, name: &str) -> Result<String, String> {
        self.0(name).filter(|text| !text.is_empty()).ok_or_else(|| format!("{name} is not set"))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<T, String> {
        let text = self.text(name)?;
        text.trim().parse().map_err(|_| format!("{name} is `{text}`, which is no fitting number"))
    }
}

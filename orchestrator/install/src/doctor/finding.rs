//! What one check comes to.

use serde::Serialize;

pub const SET_UP: &str = "run `orchestrator setup`";

/// What was found; or that, and the fix.
pub type Finding = Result<String, (String, String)>;

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Verdict,
    pub found: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Runs of first-party plugins work all the same.
    Warning,
    Problem,
}

pub fn check(name: &'static str, otherwise: Verdict, finding: Finding) -> Check {
    match finding {
        Ok(found) => Check { name, status: Verdict::Ok, found, fix: None },
        Err((found, fix)) => Check { name, status: otherwise, found, fix: Some(fix) },
    }
}

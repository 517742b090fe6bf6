//! `[plots]`: how the sinks show recorded names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlotOptions {}

impl PlotOptions {
    pub fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }
}

//! `[sweep]`

use orchestrator_vocabulary::Invalid;

use crate::experiment::Section;

#[derive(Clone, Debug, PartialEq)]
pub struct SweepOptions {}

impl SweepOptions {
    pub fn read(section: Section) -> Result<Self, Invalid> {
        section.finish().map(|()| Self {})
    }
}

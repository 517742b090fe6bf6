use crate::Answer;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn execute(_: &Arguments, _quiet: bool) -> Answer {
    todo!()
}

pub fn holds_sweep(_: &std::path::Path) -> bool {
    false
}

pub fn resume(_: &std::path::Path, _: &crate::arguments::Overrides, _quiet: bool) -> Answer {
    todo!()
}

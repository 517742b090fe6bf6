use crate::Answer;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn execute(_: &Arguments, _: crate::console::Console) -> Answer {
    todo!()
}

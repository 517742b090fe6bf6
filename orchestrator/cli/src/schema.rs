use crate::Answer;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn execute(_: &Arguments) -> Answer {
    todo!()
}

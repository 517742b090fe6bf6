//! What is decided from an experiment's text alone, with no process.

mod changes;
mod extends;
mod python;
mod refusals;
mod sweep;

use std::path::Path;

use super::{Experiment, Refusal, Source};

const TINY: &str = r#"[model]
type = "mlp"
hidden = [3]

[data]
target = "label"
train = { path = "train.csv" }
valid = { path = "valid.csv" }
test = { path = "test.csv" }

[training]
epochs = 2
batch_size = 2
shuffle = false

[losses.cross_entropy]
[metrics.accuracy]

[optimizers.sgd]
lr = 0.1
"#;

/// `text` as the file `tiny.toml`, with `settings` as `--set` takes them.
fn read(text: &str, settings: &[&str]) -> Result<Experiment, Refusal> {
    let mut source = Source::from_text(Path::new("tiny.toml"), text.into())?;
    settings.iter().try_for_each(|setting| source.set(setting))?;
    source.experiment()
}

#[track_caller]
fn assert_says(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "`{word}` is not in: {message}");
    }
}

#[track_caller]
fn assert_refused(text: &str, settings: &[&str], words: &[&str]) {
    let Err(refusal) = read(text, settings) else { panic!("accepted with {settings:?}:\n{text}") };
    assert_says(&refusal.message, words);
}

//! The examples under `--help`, and shell completions.

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::arguments::Line;

const FIRST_STEPS: &[&str] = &[
    "orchestrator new model my-net",
    "orchestrator run my-net/experiment.toml --run-dir runs/first",
    "orchestrator report runs/first",
    "orchestrator doctor",
];

const EXAMPLES: &[&str] = &[
    "orchestrator run experiment.toml",
    "orchestrator run experiment.toml --processes 2 --set optimizers.adam.lr=0.01",
    "orchestrator run experiment.toml --run-dir runs/first --resume",
    "orchestrator run experiment.toml --profile --set training.max_steps=8",
    "orchestrator resume runs/first",
    "orchestrator resume runs/first --set training.epochs=20",
    "orchestrator evaluate runs/first --split valid --checkpoint last",
    "orchestrator evaluate experiment.toml --checkpoint model.safetensors",
    "orchestrator predict runs/first --split test --output test.jsonl",
    "orchestrator predict runs/first --data new.csv --output predictions.csv",
    "orchestrator replay runs/first --step 12",
    "orchestrator export runs/first --output exported",
    "orchestrator list runs --sort valid.loss",
    "orchestrator compare runs/first runs/second",
    "orchestrator sweep experiment.toml --set sweep.trials=40",
    "orchestrator report runs/first runs/second --output both.html",
    "orchestrator schema experiment > experiment.schema.json",
    "orchestrator check experiment.toml",
    "orchestrator new model my-net",
    "orchestrator new handler plugins/my-handler",
    "orchestrator new model my-net --python",
    "orchestrator setup",
    "orchestrator setup --device cuda",
    "orchestrator setup --python .venv/bin/python",
    "orchestrator doctor",
    "orchestrator completions bash > ~/.local/share/bash-completion/completions/orchestrator",
    "orchestrator completions fish > ~/.config/fish/completions/orchestrator.fish",
];

pub fn command() -> Command {
    let listed = |lines: &[&str]| format!("Examples:\n  {}", lines.join("\n  "));
    Line::command().after_help(listed(FIRST_STEPS)).mut_subcommands(|command| {
        let is_its = |line: &&str| line.split(' ').nth(1) == Some(command.get_name());
        let examples = Vec::from_iter(EXAMPLES.iter().copied().filter(is_its));
        command.after_help(listed(&examples))
    })
}

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "orchestrator", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

//! `orchestrator sweep`, and `resume` of a sweep's folder.

mod text;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use orchestrator_config::experiment::{Refusal, Source};
use orchestrator_supervisor::Update;
use orchestrator_supervisor::cluster::{Flags, Layout};
use orchestrator_sweep::{Ended, SweepResult, SweepStatus, Sweeper};
use orchestrator_vocabulary::Failure;

use crate::Answer;
use crate::console::Console;
use crate::overrides::Overrides;

#[derive(clap::Args)]
pub struct Arguments {
    experiment: PathBuf,
    /// Where the sweep's files go [default: a new folder under runs/]
    #[arg(long, value_name = "DIR")]
    run_dir: Option<PathBuf>,
    /// Continue the sweep in --run-dir, or start one if there is none
    #[arg(long, requires = "run_dir")]
    resume: bool,
    /// A sweep runs on one machine; 1 also ignores a launcher's variables
    #[arg(long, value_name = "N")]
    nodes: Option<u32>,
    #[command(flatten)]
    overrides: Overrides,
}

pub fn execute(arguments: &Arguments, quiet: bool) -> Answer {
    let Arguments { experiment, run_dir, resume, nodes, overrides } = arguments;
    let source = Source::open(experiment).and_then(|source| overrides.apply(source));
    sweep(source, run_dir.as_deref(), *resume, *nodes, quiet)
}

pub fn resume(folder: &Path, overrides: &Overrides, nodes: Option<u32>, quiet: bool) -> Answer {
    let source = Sweeper::source_of_sweep(folder).and_then(|source| overrides.apply(source));
    sweep(source, Some(folder), true, nodes, quiet)
}

/// Of a launcher's tasks only the first sweeps, and the others end here.
fn leave_unless_first(nodes: Option<u32>, warn: impl FnOnce(String)) -> Result<(), Refusal> {
    if nodes.is_some_and(|nodes| nodes > 1) {
        return Err(Refusal::new("a sweep runs on one machine; leave --nodes out"));
    }
    let flags = Flags { nodes: nodes.map(Into::into), ..Flags::default() };
    match Layout::find(&flags, &|name| std::env::var(name).ok()) {
        Ok(Layout { node: 1.., .. }) => std::process::exit(0),
        Ok(Layout { nodes: tasks @ 2.., .. }) => warn(format!(
            "the launcher has started {tasks} tasks, and a sweep runs in the first alone; start \
             one task with all the cores and GPUs, and set `sweep.parallel`"
        )),
        Ok(_) => {}
        Err(why) => warn(format!("each of the launcher's tasks runs a sweep of its own: {why}")),
    }
    Ok(())
}

fn sweep(
    source: Result<Source, Refusal>,
    folder: Option<&Path>,
    resume: bool,
    nodes: Option<u32>,
    quiet: bool,
) -> Answer {
    let console = RefCell::new(Console::new(quiet, false));
    let show = |update: Update| console.borrow_mut().show(update);
    let on_end = |ended: &Ended| show(text::ended(ended));
    let mut sweeper = Sweeper::new(&show, &on_end);
    let listening = orchestrator_os::on_stop_signal(sweeper.signaller()).map_err(Refusal::because);
    let result = match leave_unless_first(nodes, |text| show(Update::Warning(text)))
        .and(listening)
        .and(source)
        .and_then(|source| sweeper.sweep(&source, folder, resume))
    {
        Ok(result) => {
            text::ending(&result).into_iter().for_each(show);
            result
        }
        Err(refusal) => {
            crate::console::refuse(&refusal);
            SweepResult::unstarted(
                SweepStatus::Invalid,
                Failure::new(refusal.kind, refusal.message),
            )
        }
    };
    Answer::new(&result, result.exit_code())
}

//! `orchestrator setup` and `doctor`

use std::path::PathBuf;

use orchestrator_config::experiment::Refusal;
use orchestrator_install::doctor::{self, Check, Verdict};
use orchestrator_install::{self as install, Host, Needs, Preference, StartError};
use orchestrator_store::result::{SCHEMA, Status};
use orchestrator_supervisor::Supervisor;
use serde_json::json;

use crate::Answer;
use crate::console::{self, Console, say_unless};

#[derive(clap::Args)]
pub struct Arguments {
    /// What libtorch must be able to use
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    device: Device,
    /// Use this interpreter's PyTorch from now on [default: python3's, if nothing else is at hand]
    #[arg(long, value_name = "PROGRAM", conflicts_with = "fetch")]
    python: Option<PathBuf>,
    /// Use a copy of the orchestrator's own, and no installed PyTorch
    #[arg(long)]
    fetch: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Device {
    /// CUDA if a GPU is visible
    Auto,
    Cpu,
    /// Also where there is no GPU, as on a cluster's login node
    Cuda,
}

pub fn execute(Arguments { device, python, fetch }: &Arguments, quiet: bool) -> Answer {
    let cuda = match device {
        Device::Auto => install::gpus::any_visible(),
        Device::Cpu => false,
        Device::Cuda => true,
    };
    let preference = match python {
        Some(python) => Preference::PytorchOf(python.clone()),
        None if *fetch => Preference::Fetched,
        None => Preference::Any,
    };
    with_console(quiet, |host| {
        let ready = install::set_up(host, Needs { cuda, nccl: cuda }, &preference)?;
        let (libtorch, nccl) = (ready.libtorch, ready.nccl);
        say_unless(quiet, &format!("libtorch is ready in {}", libtorch.path.display()));
        let answer = json!({ "schema": SCHEMA, "status": Status::Completed, "libtorch": libtorch, "nccl": nccl });
        Ok(Answer::new(&answer, 0))
    })
}

pub fn doctor(quiet: bool) -> Answer {
    with_console(quiet, |host| {
        let checks = doctor::examine(host)?;
        for Check { name, status, found, fix } in &checks {
            let mark = match status {
                Verdict::Ok => "ok",
                Verdict::Warning => "warning",
                Verdict::Problem => "PROBLEM",
            };
            let fix = fix.as_ref().map(|fix| format!("\nfix: {fix}")).unwrap_or_default();
            let text = format!("{found}{fix}").replace('\n', &format!("\n{:21}", ""));
            say_unless(quiet && *status == Verdict::Ok, &format!("{mark:9}{name:12}{text}"));
        }
        let is_well = checks.iter().all(|check| check.status != Verdict::Problem);
        let (status, code) = if is_well { (Status::Completed, 0) } else { (Status::Failed, 1) };
        Ok(Answer::new(&json!({ "schema": SCHEMA, "status": status, "checks": checks }), code))
    })
}

/// Runs a command that may wait for a fetch, with this process's signals attached.
pub fn with_console(
    quiet: bool,
    command: impl FnOnce(&mut dyn Host) -> Result<Answer, StartError>,
) -> Answer {
    let mut console = Console::new(quiet, false);
    let mut supervisor = Supervisor::new(|update| console.show(update));
    let answer = match orchestrator_os::on_stop_signal(supervisor.signaller()) {
        Ok(_listening) => command(supervisor.host()),
        Err(error) => Err(Refusal::because(error).into()),
    };
    answer.unwrap_or_else(|error| {
        if let StartError::Refused(refusal) = &error {
            console::refuse(refusal);
        }
        error.result().into()
    })
}

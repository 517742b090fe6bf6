//! A supervisor with this process's signals and the console attached.

use std::cell::RefCell;

use orchestrator_config::experiment::Refusal;
use orchestrator_supervisor::cluster::Rendezvous;
use orchestrator_supervisor::{Outcome, Supervisor};

use crate::console::Console;

/// On a node other than 0 it ends the process, since only that one prints a result.
pub fn supervised(
    console: Console,
    rendezvous: Result<Rendezvous, Refusal>,
    command: impl FnOnce(&mut Supervisor) -> Result<Outcome, Refusal>,
) -> Outcome {
    let console = RefCell::new(console);
    let mut supervisor = Supervisor::new(|update| console.borrow_mut().show(update));
    let listening =
        orchestrator_os::on_stop_signal(supervisor.signaller()).map_err(Refusal::because);
    let outcome =
        listening.and(rendezvous).and_then(|rendezvous| match supervisor.join(rendezvous) {
            Ok(()) => command(&mut supervisor),
            Err(outcome) => Ok(*outcome),
        });
    let outcome = supervisor.leave(outcome.unwrap_or_else(Outcome::from));
    if supervisor.is_follower() {
        outcome.refusal.iter().for_each(crate::console::refuse);
        std::process::exit(outcome.result.exit_code().into());
    }
    // The other nodes exit when their links close, which must not be before the result is printed.
    std::mem::forget(supervisor);
    console.borrow_mut().finish(&outcome);
    outcome
}

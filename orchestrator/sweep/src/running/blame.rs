//! Whether a trial's end follows from its own values, or from the machine and the files on it.

use std::io;

use nix::errno::Errno;
use orchestrator_store::result::{RunResult, Status};
use orchestrator_supervisor::Supervisor;
use orchestrator_vocabulary::Failure;

use crate::prepare::Prepared;

/// What a disk says when it is full, read-only or failing.
const OF_THE_MACHINE: [Errno; 7] = [
    Errno::ENOSPC,
    Errno::EDQUOT,
    Errno::EFBIG,
    Errno::EROFS,
    Errno::EIO,
    Errno::ESTALE,
    Errno::ENFILE,
];

/// A failure reaches us as text, from a plugin too.
fn names(failure: &Failure, errno: Errno) -> bool {
    failure.message.contains(&io::Error::from(errno).to_string())
}

pub fn names_the_machine(failure: &Failure) -> bool {
    OF_THE_MACHINE.into_iter().any(|errno| names(failure, errno))
}

/// The limit on a file's size is the machine's, but smaller trials may well keep within it.
pub fn is_too_large(failure: &Failure) -> bool {
    names(failure, Errno::EFBIG)
}

/// A trial that couldn't start is not to blame if the point that worked at first no longer does:
/// its data, its plugin or its GPU has gone.
pub fn is_the_machines(result: &RunResult, sweep: &Prepared) -> bool {
    let nothing_starts = || {
        let point = sweep.state.data.as_ref().map(|data| &data.point);
        let source = point.and_then(|point| sweep.definition.source_at(point).ok());
        source.is_some_and(|source| Supervisor::new(|_| {}).check(&source).is_err())
    };
    result.failure.as_ref().is_some_and(names_the_machine)
        || sweep.folder.check_in_place().is_err()
        || (result.status == Status::Invalid && nothing_starts())
}

//! Whether a trial's end follows from its own values, or from the machine and the files on it.

use std::io;

use nix::errno::Errno;
use orchestrator_store::checkpoint::Manifest;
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
pub fn names_the_machine(failure: &Failure) -> bool {
    OF_THE_MACHINE
        .iter()
        .any(|errno| failure.message.contains(&io::Error::from(*errno).to_string()))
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

/// The tables whose code is no longer what the sweep began with, unless the space chooses it.
pub fn changed_code(result: &RunResult, sweep: &Prepared) -> Vec<String> {
    let manifest = result.checkpoints.last.as_ref().and_then(|last| Manifest::read(last).ok());
    let at_first = sweep.state.data.as_ref().and_then(|data| data.digests.as_ref());
    let Some((manifest, at_first)) = manifest.zip(at_first) else { return Vec::new() };
    let is_searched = |table: &String| {
        let own = [format!("{table}.path"), format!("{table}.plugin")];
        sweep.definition.space.keys.iter().any(|key| table.starts_with(key) || own.contains(key))
    };
    let has_changed =
        |(table, now): &(String, String)| at_first.get(table).is_some_and(|then| then != now);
    let changed = manifest.origin.digests.into_iter().filter(has_changed).map(|(table, _)| table);
    changed.filter(|table| !is_searched(table)).collect()
}

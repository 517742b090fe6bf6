//! Getting the newest checkpoint to node 0, and the one to start from to every node.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;

use orchestrator_install::StartError;
use orchestrator_store::checkpoint::{Checkpoint, Manifest, Store};
use orchestrator_store::run_dir::RunDir;

use super::head::Head;
use super::link::Link;
use super::protocol::{Message, Readiness, portable, random_id};
use super::transfer;
use crate::update::Update;

/// Gives the run's id. A folder that has neither an id nor checkpoints takes over the run that
/// the other nodes hold: node 0 may be a new machine.
pub fn collect(
    head: &Head,
    run_dir: &RunDir,
    answers: &[Readiness],
    may_resume: bool,
    tell: &mut dyn FnMut(Update),
) -> Result<String, StartError> {
    let local_runs = head.links().zip(answers);
    let mut local_runs: Vec<_> =
        local_runs.filter_map(|(link, answer)| Some((link, answer.local_run.as_ref()?))).collect();
    local_runs.sort_by_key(|(_, local_run)| Reverse(local_run.commit));
    let (store, mut run_id) = (run_dir.checkpoints(), fs::read_to_string(run_dir.id()).ok());
    if run_id.is_none() && store.steps().is_empty() {
        run_id = local_runs.first().and_then(|(_, local_run)| local_run.run_id.clone());
    }
    for (link, local_run) in &local_runs {
        let place = format!("on node {}: {}", link.node, local_run.folder.display());
        let why = match (may_resume, local_run.run_id == run_id) {
            (false, _) => "already holds a run; add --resume to continue it, or",
            (true, false) => "holds another run than node 0's folder; delete it, or",
            (true, true) => continue,
        };
        return Err(StartError::refused(format!("{place} {why} pick another folder")));
    }
    let mut newest = if local_runs.is_empty() { None } else { newest_commit(&store) };
    for (link, local_run) in local_runs {
        if Some(local_run.commit) > newest {
            newest = take_newest(link, &store, tell)?;
        }
    }
    Ok(run_id.unwrap_or_else(|| format!("{:016x}\n", random_id())))
}

/// One node at a time, so that those which share a disk need it only once.
pub fn distribute(
    head: &Head,
    path: &Path,
    tell: &mut dyn FnMut(Update),
) -> Result<(), StartError> {
    let manifest = Manifest::read(path).map_err(StartError::because)?;
    for link in head.links() {
        link.send(Message::Offer { path: portable(path), manifest: Box::new(manifest.clone()) });
    }
    let has = head.hear_all(|it| if let Message::Has(has) = it { Some(has) } else { None })?;
    let lacking = Vec::from_iter(head.links().zip(has).filter(|it| !it.1).map(|it| it.0));
    if !lacking.is_empty() {
        tell(Update::Note("sending the checkpoint to the nodes that lack it".into()));
    }
    let checkpoint = Checkpoint { path: path.to_owned(), manifest };
    lacking.into_iter().try_for_each(|link| {
        head.options.unless_signalled()?;
        link.send(Message::Take);
        transfer::serve(link, Some(&checkpoint))
    })
}

fn newest_commit(store: &Store) -> Option<u64> {
    Some(store.newest_sound().ok()?.0?.manifest.progress.commit)
}

/// Fetches a node's newest checkpoint, unless `store` has one as new. Gives the newer commit.
pub fn take_newest(
    link: &Link,
    store: &Store,
    tell: &mut dyn FnMut(Update),
) -> Result<Option<u64>, StartError> {
    link.send(Message::Give);
    let own = newest_commit(store);
    let Message::Holds(theirs) = link.receive(|| Ok(()))? else { return Err(link.out_of_turn()) };
    let newer = theirs.filter(|manifest| Some(manifest.progress.commit) > own);
    let fetched = newer.as_ref().map_or(Ok(own), |manifest| {
        let what = format!("step {} from node {}", manifest.progress.position.step, link.node);
        tell(Update::Note(format!("fetching the checkpoint of {what}")));
        transfer::fetch(link, manifest, store)
            .map(|()| Some(manifest.progress.commit))
            .map_err(|error| StartError::refused(format!("can't fetch {what}: {error}")))
    });
    link.send(Message::Done);
    fetched
}

/// The other side of [`take_newest`].
pub fn give(link: &Link, store: &Store) -> Result<(), StartError> {
    let newest = store.newest_sound().ok().and_then(|(sound, _)| sound);
    link.send(Message::Holds(newest.as_ref().map(|each| Box::new(each.manifest.clone()))));
    transfer::serve(link, newest.as_ref())
}

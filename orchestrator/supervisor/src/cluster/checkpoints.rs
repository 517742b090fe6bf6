//! Getting the newest checkpoint to node 0, and the one to start from to every node.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;

use orchestrator_store::checkpoint::{Checkpoint, Manifest, Store};
use orchestrator_store::run_dir::RunDir;

use super::head::Head;
use super::protocol::{Message, Readiness};
use super::{Link, Setback, portable, random, transfer};
use crate::Update;

impl Head {
    /// Gives the run's id. A folder that has neither an id nor checkpoints takes over the run that
    /// the other nodes hold: node 0 may be a new machine.
    pub(super) fn collect(
        &self,
        run_dir: &RunDir,
        answers: &[Readiness],
        may_resume: bool,
        tell: &mut dyn FnMut(Update),
    ) -> Result<String, Setback> {
        let holdings = self.links().zip(answers);
        let mut holdings: Vec<_> =
            holdings.filter_map(|(link, answer)| Some((link, answer.holding.as_ref()?))).collect();
        holdings.sort_by_key(|(_, holding)| Reverse(holding.commit));
        let (store, mut run_id) = (run_dir.checkpoints(), fs::read_to_string(run_dir.id()).ok());
        if run_id.is_none() && store.steps().is_empty() {
            run_id = holdings.first().and_then(|(_, holding)| holding.run_id.clone());
        }
        for (link, holding) in &holdings {
            let place = format!("on node {}: {}", link.node, holding.folder.display());
            let why = match (may_resume, holding.run_id == run_id) {
                (false, _) => "already holds a run; add --resume to continue it, or",
                (true, false) => "holds another run than node 0's folder; delete it, or",
                (true, true) => continue,
            };
            return Err(Setback::refused(format!("{place} {why} pick another folder")));
        }
        let mut newest = if holdings.is_empty() { None } else { newest_commit(&store) };
        for (link, holding) in holdings {
            if Some(holding.commit) > newest {
                newest = take_newest(link, &store, tell)?;
            }
        }
        Ok(run_id.unwrap_or_else(|| format!("{:016x}\n", random())))
    }

    /// One node at a time, so that those which share a disk need it only once.
    pub(super) fn distribute(
        &self,
        path: &Path,
        tell: &mut dyn FnMut(Update),
    ) -> Result<(), Setback> {
        let manifest = Manifest::read(path).map_err(Setback::because)?;
        for link in self.links() {
            link.send(Message::Offer {
                path: portable(path),
                manifest: Box::new(manifest.clone()),
            });
        }
        let mut lacking = Vec::new();
        for link in self.links() {
            match self.hear(link)? {
                Message::Has(has) => lacking.extend((!has).then_some(link)),
                _ => return Err(link.out_of_turn()),
            }
        }
        if !lacking.is_empty() {
            tell(Update::Note("sending the checkpoint to the nodes that lack it".into()));
        }
        let checkpoint = Checkpoint { path: path.to_owned(), manifest };
        lacking.into_iter().try_for_each(|link| {
            self.terms.unless_signalled()?;
            link.send(Message::Take);
            transfer::serve(link, Some(&checkpoint))
        })
    }
}

fn newest_commit(store: &Store) -> Option<u64> {
    Some(store.newest_sound().ok()?.0?.manifest.progress.commit)
}

/// Fetches a node's newest checkpoint, unless `store` has one as new. Gives the newer commit.
pub fn take_newest(
    link: &Link,
    store: &Store,
    tell: &mut dyn FnMut(Update),
) -> Result<Option<u64>, Setback> {
    link.send(Message::Give);
    let own = newest_commit(store);
    let Message::Holds(theirs) = link.receive(|| Ok(()))? else { return Err(link.out_of_turn()) };
    let newer = theirs.filter(|manifest| Some(manifest.progress.commit) > own);
    let fetched = newer.as_ref().map_or(Ok(own), |manifest| {
        let what = format!("step {} from node {}", manifest.progress.position.step, link.node);
        tell(Update::Note(format!("fetching the checkpoint of {what}")));
        transfer::fetch(link, manifest, store)
            .map(|()| Some(manifest.progress.commit))
            .map_err(|error| Setback::refused(format!("can't fetch {what}: {error}")))
    });
    link.send(Message::Done);
    fetched
}

/// The other side of [`take_newest`].
pub fn give(link: &Link, store: &Store) -> Result<(), Setback> {
    let newest = store.newest_sound().ok().and_then(|(sound, _)| sound);
    link.send(Message::Holds(newest.as_ref().map(|each| Box::new(each.manifest.clone()))));
    transfer::serve(link, newest.as_ref())
}

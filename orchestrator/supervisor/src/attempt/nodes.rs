//! Node 0's dispatcher treats the ranks of other nodes as its own. This is what differs.

use std::time::Duration;

use orchestrator_protocol::message::{Cause, Plan};
use orchestrator_protocol::status::Slot;
use orchestrator_vocabulary::{FailureKind, Invalid};

use super::{Attempt, Input, Stage, Who};
use crate::cluster::{self, Event, Message};

impl Attempt<'_, '_> {
    /// For a rank of another node, a copy that is a tick old at most, and fresh with any news.
    pub(super) fn slot(&self, rank: u32) -> Slot<'_> {
        match (rank.checked_sub(self.brief.ranks[0]), &self.mirror) {
            (Some(beyond), Some(mirror)) => mirror.slot(beyond),
            _ => self.launcher.board.slot(rank),
        }
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..self.ranks.len() as u32).map(|rank| self.slot(rank))
    }

    fn ranks_of(&self, node: u32) -> std::ops::Range<u32> {
        let first = self.brief.ranks[..node as usize].iter().sum();
        first..first + self.brief.ranks[node as usize]
    }

    pub(super) fn hear_node(&mut self, node: u32, event: Event) {
        match event {
            Event::Posts(posts) => {
                posts.iter().for_each(|(rank, post)| self.slot(*rank).mirror(post))
            }
            Event::LogTail { rank, path, tail } => {
                self.ranks[rank as usize].child.hear_of_log(path, tail)
            }
            Event::Said { rank, message } => self.handle(Input::Message(Who::Rank(rank), message)),
            Event::Exited { rank, code, signal, peak_memory_bytes } => self
                .died(Who::Rank(rank), orchestrator_os::Ending { code, signal, peak_memory_bytes }),
            Event::Signalled(signal) => self.signalled(signal, Some(self.ranks_of(node).start)),
            Event::Lost => self.lose(node),
            Event::Order { .. } => {}
        }
    }

    /// A node that can't start its ranks says why, and waits for the end.
    pub(super) fn hear_refusals(&mut self) {
        for node in 1..self.brief.ranks.len() as u32 {
            if let Some(Message::Refused(why)) =
                self.supervisor.role.link(node).and_then(|link| link.try_receive())
            {
                self.ranks_of(node)
                    .for_each(|rank| self.ranks[rank as usize].child.is_alive = false);
                self.refuse(Cause::new(FailureKind::Error, why), self.ranks_of(node).start);
            }
        }
    }

    fn lose(&mut self, node: u32) {
        // The news may be of a link that the node has since replaced.
        let Some(link) = self.supervisor.role.link(node).filter(|link| link.is_lost()) else {
            return;
        };
        let (mut failure, ranks) = (link.loss(), self.ranks_of(node));
        let mut living = ranks.clone().filter(|rank| self.ranks[*rank as usize].child.is_alive);
        let Some(first) = living.next() else { return };
        failure.rank = Some(first);
        ranks.clone().for_each(|rank| self.ranks[rank as usize].child.is_alive = false);
        match self.stage {
            Stage::Saving(Who::Rank(saver)) if ranks.contains(&saver) => {
                self.save_error = Some(failure.message);
                self.save();
            }
            Stage::Saving(_) | Stage::Leaving => {}
            Stage::Starting | Stage::Observing => self.give_up(failure),
            _ => {
                self.blame(failure, String::new(), false);
                self.halt();
            }
        }
    }

    /// A stop can't wait for `--node-timeout`: the grace may be shorter. Gives whether any was.
    pub(super) fn cut_off_the_silent(&self) -> bool {
        let long =
            (self.brief.session.experiment.launch.patience() / 2).max(Duration::from_secs(1));
        let links =
            (1..self.brief.ranks.len() as u32).filter_map(|node| self.supervisor.role.link(node));
        let silent = Vec::from_iter(links.filter(|link| !link.is_lost() && link.silence() >= long));
        silent.iter().for_each(|link| link.close());
        !silent.is_empty()
    }

    /// Another node may have saved on a disk of its own.
    pub(super) fn fetch_from(&mut self, who: Who) -> Result<(), String> {
        let Who::Rank(rank) = who else { return Ok(()) };
        let (link, tell) = (
            self.supervisor.role.link(self.ranks[rank as usize].node),
            &mut *self.supervisor.listener,
        );
        let Some(link) = link.filter(|_| self.brief.posting.trains()) else { return Ok(()) };
        let store = self.brief.session.folder().checkpoints();
        cluster::take_newest(link, &store, tell).map(drop).map_err(|setback| {
            format!("it stays on node {}, where `resume` finds it: {setback}", link.node)
        })
    }

    /// Once all are ready. Ranks on one node have read the same files.
    pub(super) fn compare_data(&self, plan: &Plan) -> Result<(), Invalid> {
        for rank in self.ranks.iter().filter(|rank| rank.node > 0) {
            let theirs = rank.fingerprints.as_ref();
            let differs = |(split, own): &(&String, &String)| {
                theirs.and_then(|all| all.get(*split)) != Some(own)
            };
            if let Some((split, _)) = plan.fingerprints.iter().find(differs) {
                let message = format!("its samples differ between node {} and node 0", rank.node);
                return Err(Invalid::new(format!("data.{split}"), message));
            }
        }
        Ok(())
    }
}

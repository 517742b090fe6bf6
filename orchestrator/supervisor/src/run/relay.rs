//! Another node's side of an attempt: orders go to its ranks, and their words and status to node 0.

use std::io;
use std::time::Instant;

use orchestrator_install::{Host, StartError};
use orchestrator_os::Ending;
use orchestrator_protocol::message::FromChild;
use orchestrator_protocol::status::{Activity, Cell, SlotCopy};
use orchestrator_vocabulary::Phase;

use super::context::Context;
use super::inbox::News;
use super::launch::{LaunchSpec, Processes, unstartable};
use crate::attempt::Who;
use crate::attempt::relay::{Command, Input, Relay};
use crate::cluster::{self, Event, Link, Message};
use crate::failure;

/// Returns once every rank has exited; with an error if node 0 was lost before. `open` is called
/// when all ranks are ready.
pub fn relay(
    context: &mut Context,
    link: &Link,
    spec: &LaunchSpec,
    open: &mut dyn FnMut() -> io::Result<()>,
) -> Result<(), StartError> {
    let processes = Processes::start(spec, context, None).map_err(unstartable)?;
    let (ranks, start) = (spec.ranks(), Instant::now());
    let reported = ranks.clone().map(|rank| (rank, SlotCopy::default())).collect();
    let mut node = Node { link, processes, reported };
    let mut relay = Relay::new(spec.assignment.attempt, ranks, spec.experiment.launch.patience());
    let mut left_for = None;
    while !relay.is_over() {
        let news = context.inbox.next();
        // The other nodes of an elastic run have all the state, and go on without this one.
        if let Some(News::Signal(signal) | News::Message(_, FromChild::Signalled(signal))) = news
            && context.layout.is_elastic()
        {
            left_for = Some(signal);
            link.close();
            spec.ranks().for_each(|rank| node.processes.order(Who::Rank(rank), None));
        }
        let mut inputs = Vec::from_iter(news.and_then(|it| node.hear(it, start)));
        if context.inbox.tick().is_some() {
            inputs.extend(node.loss_of_head());
            inputs.push(Input::Tick { has_save_advanced: node.report_status() });
        }
        for command in inputs.into_iter().flat_map(|input| relay.handle(input)) {
            match command {
                Command::Send(rank, message) => {
                    node.processes.order(Who::Rank(rank), Some(message))
                }
                Command::Kill(rank) => node.processes.order(Who::Rank(rank), None),
                Command::Open => {
                    open().unwrap_or_else(|error| context.warn(format!("can't write {error}")))
                }
                Command::ReleaseClaim => node.processes.release_claim(),
                Command::ServeCheckpoint => {
                    if let Some(Message::Give) = link.try_receive() {
                        let _ = cluster::give(link, &spec.folder().checkpoints());
                    }
                }
            }
        }
    }
    if let Some(signal) = left_for {
        return Err(failure::interrupt(signal).into());
    }
    let Some(mut failure) = relay.loss() else { return Ok(()) };
    failure.saved_step = spec.saved_step().filter(|_| spec.trains());
    Err(failure.into())
}

struct Node<'a> {
    link: &'a Link,
    processes: Processes<'a>,
    /// Each rank's slot, as node 0 knows it.
    reported: Vec<(u32, SlotCopy)>,
}

impl Node<'_> {
    /// Tells node 0, and gives what the relay must know too.
    fn hear(&mut self, news: News, start: Instant) -> Option<Input> {
        match news {
            News::Node(_, Event::Order { attempt, rank, message }) => {
                let commit = self.processes.status.highest_commit();
                Some(Input::Order { attempt, rank, message, commit })
            }
            News::Message(Who::Rank(rank), message) => {
                if !matches!(message, FromChild::Record { .. } | FromChild::Log { .. }) {
                    self.describe(rank);
                }
                self.link.report(Event::Message { rank, message });
                None
            }
            News::Exited(Who::Rank(rank), Ending { code, signal, peak_memory_bytes }) => {
                self.describe(rank);
                self.link.report(Event::Exited { rank, code, signal, peak_memory_bytes });
                Some(Input::Exited(rank))
            }
            News::Signal(signal) => {
                self.link.report(Event::Signalled(signal));
                Some(Input::Signal(signal, start.elapsed()))
            }
            _ => None,
        }
    }

    /// Ahead of news that node 0 may blame the rank for.
    fn describe(&mut self, rank: u32) {
        self.report_status();
        if let Some((path, tail)) = self.processes.get(Who::Rank(rank)).map(|own| own.log()) {
            self.link.report(Event::LogTail { rank, path, tail });
        }
    }

    /// Gives whether a save has advanced.
    fn report_status(&mut self) -> bool {
        let (mut changed, mut is_saving) = (Vec::new(), false);
        for (slot, (rank, reported)) in self.processes.status.slots().zip(&mut self.reported) {
            let copy = slot.copy();
            if copy != *reported {
                is_saving |= slot.activity() == Activity::Saving;
                reported.clone_from(&copy);
                changed.push((*rank, copy));
            }
        }
        if !changed.is_empty() {
            self.link.report(Event::Status(changed));
        }
        is_saving
    }

    fn loss_of_head(&self) -> Option<Input> {
        let mut failure = self.link.is_lost().then(|| self.link.loss())?;
        let slot = self.processes.status.slot(0);
        failure.step = Some(slot.get(Cell::Step));
        failure.phase = Phase::from_code(slot.get(Cell::Phase) as u32);
        Some(Input::HeadLost(failure))
    }
}

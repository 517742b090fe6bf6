//! Node 0's side of an attempt: it feeds the state machine, and performs its commands.

use std::collections::{BTreeMap, VecDeque};
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Instant;

use orchestrator_config::experiment::{Refusal, Source};
use orchestrator_install::Host;
use orchestrator_os::Ending;
use orchestrator_protocol::message::{Cause, FromChild, Job, Plan, Summary, ToChild};
use orchestrator_protocol::status::{Cell, SharedStatus, Slot};
use orchestrator_store::result::Timing;
use orchestrator_vocabulary::{Invalid, Phase};

use super::context::Context;
use super::inbox::News;
use super::launch::{LaunchSpec, Processes, unstartable};
use super::mapped::Mapped;
use super::outputs::Outputs;
use crate::attempt::{Attempt, Command, Input, Reading, Settings, Status, Verdict, Who};
use crate::cluster::{self, Event, Head, Link, Message};
use crate::update::{Position, Report, Start, Update};

/// Plugins' levels count from 1, the most severe.
const WARNING_LEVEL: u32 = 2;

pub struct Dispatcher<'a, 'b> {
    context: &'a mut Context<'b>,
    spec: &'a LaunchSpec<'a>,
    /// By node.
    links: BTreeMap<u32, &'a Link>,
    /// Only if nodes that arrive are to be taken in.
    open_head: Option<&'a Head>,
    attempt: Attempt,
    processes: Processes<'a>,
    remote: BTreeMap<u32, RemoteRank<'a>>,
    /// The slots of other nodes' ranks.
    mirror: Option<SharedStatus>,
    outputs: Outputs<'a>,
    mapped: Mapped,
    plan: Option<Plan>,
}

struct RemoteRank<'a> {
    link: &'a Link,
    /// Its path and last lines, as the node last told them.
    log: Option<(PathBuf, String)>,
}

impl<'a, 'b> Dispatcher<'a, 'b> {
    /// `ranks` has each node's number. `listener` is for c10d's store.
    pub fn start(
        context: &'a mut Context<'b>,
        head: Option<&'a Head>,
        ranks: &[u32],
        spec: &'a LaunchSpec<'a>,
        outputs: Outputs<'a>,
        listener: Option<TcpListener>,
    ) -> Result<Self, Refusal> {
        let processes = Processes::start(spec, context, listener).map_err(unstartable)?;
        let links = head.into_iter().flat_map(Head::links).map(|link| (link.node, link));
        let links = BTreeMap::from_iter(links);
        let open_head = head.filter(|_| context.layout.is_elastic() && spec.trains());
        let remote = links.values().flat_map(|link| {
            (0..ranks[link.node as usize]).map(|_| RemoteRank { link, log: None })
        });
        let remote = BTreeMap::from_iter((ranks[0]..).zip(remote));
        let mirror = (!remote.is_empty()).then(|| SharedStatus::create(remote.len() as u32));
        let mirror = mirror.transpose().map_err(unstartable)?.map(|(status, _)| status);
        let attempt = Attempt::new(Settings {
            ranks: ranks.to_vec(),
            stall_timeout: spec.experiment.launch.stall_timeout.0,
            patience: spec.experiment.launch.patience(),
            is_dry_run: matches!(spec.job, Job::Check { .. }),
        });
        let (mapped, plan) = (Mapped::of(spec), None);
        Ok(Self {
            context,
            spec,
            links,
            open_head,
            attempt,
            processes,
            remote,
            mirror,
            outputs,
            mapped,
            plan,
        })
    }

    /// Returns once every process of the attempt is reaped.
    pub fn run(
        mut self,
        source: &Source,
        timing: &mut Timing,
        plan: &mut Option<Plan>,
    ) -> Result<Result<Summary, Report>, Refusal> {
        let start = Instant::now();
        while !self.attempt.is_over() {
            match self.context.inbox.next() {
                Some(News::Message(who, message)) => self.hear(who, message),
                Some(News::Exited(who, ending)) => self.exited(who, ending),
                Some(News::Signal(signal)) => self.feed(Input::Signal(signal, start.elapsed())),
                Some(News::Node(node, event)) => self.hear_node(node, event),
                None => {}
            }
            if let Some(passed) = self.context.inbox.tick() {
                self.poll();
                self.feed(Input::Tick(passed));
            }
        }
        super::timing::add(timing, &Vec::from_iter(self.slots()));
        *plan = self.plan.take().or(plan.take());
        self.conclude(source)
    }

    fn feed(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            // Notices may come at every step, and nothing about them depends on the status.
            if !matches!(input, Input::Message(_, FromChild::Notice(_))) {
                self.attempt.observe(self.status());
            }
            let commands = self.attempt.handle(input);
            inputs.extend(commands.into_iter().filter_map(|command| self.perform(command)));
        }
    }

    /// Gives the answer, if the command has one.
    fn perform(&mut self, command: Command) -> Option<Input> {
        let run_context = self.plan.as_ref().map(|plan| &plan.run_context);
        match command {
            Command::Send(who, message) => self.order(who, Some(message)),
            Command::Kill(who) => self.order(who, None),
            Command::StartObserver(index, key) => {
                let error = self.processes.start_observer(index, key, run_context?).err()?;
                return Some(Input::Unstartable(Who::Observer(index), error.to_string()));
            }
            Command::StartRescuer => {
                let error = self.processes.start_rescuer(run_context?).err()?;
                return Some(Input::Unstartable(Who::Rescuer, error.to_string()));
            }
            Command::Open => return self.open().map(Input::Opened),
            Command::ReleaseClaim => self.processes.release_claim(),
            Command::Collect(node) => return Some(self.collect(node)),
            Command::Disconnect(node) => self.links[&node].close(),
            Command::Note(text) => self.context.note(text),
            Command::Warn(text) => self.context.warn(text),
        }
        None
    }

    fn hear(&mut self, who: Who, message: FromChild) {
        match &message {
            FromChild::Log { level: ..=WARNING_LEVEL, text } => {
                return self.context.warn(text.clone());
            }
            FromChild::Log { text, .. } => return self.context.note(text.clone()),
            FromChild::Record { number, record } => {
                let written = self.outputs.write(self.context, *number, record);
                return written.unwrap_or_else(|failure| self.feed(Input::StorageFailed(*failure)));
            }
            FromChild::Checkpointed => return self.outputs.sync(),
            FromChild::Notice(notice) if !self.outputs.keep_media(self.context, notice) => return,
            FromChild::Ready(plan) if who == Who::Rank(0) => self.plan = Some((**plan).clone()),
            _ => {}
        }
        self.feed(Input::Message(who, message));
    }

    fn exited(&mut self, who: Who, ending: Ending) {
        let rewritten = ending.signal.and_then(|_| self.mapped.rewritten().next().cloned());
        self.feed(Input::Exited(who, ending, rewritten));
        if let (Who::Observer(index), Some(plan)) = (who, &self.plan)
            && let Some(missed @ 1..) = self.processes.get(who).map(|process| process.missed)
        {
            let key = &plan.background[index];
            self.context.warn(format!("{key} couldn't keep up, and missed {missed} events"));
        }
    }

    fn hear_node(&mut self, node: u32, event: Event) {
        match event {
            Event::Status(copies) => {
                copies.iter().for_each(|(rank, copy)| self.slot(*rank).mirror(copy))
            }
            Event::LogTail { rank, path, tail } => {
                self.remote.entry(rank).and_modify(|remote| remote.log = Some((path, tail)));
            }
            Event::Message { rank, message } => self.hear(Who::Rank(rank), message),
            Event::Exited { rank, code, signal, peak_memory_bytes } => {
                self.exited(Who::Rank(rank), Ending { code, signal, peak_memory_bytes })
            }
            Event::Signalled(signal) => self.feed(Input::NodeSignalled(node, signal)),
            // The news may be of a link that the node has since replaced, or of one that has left.
            Event::Lost if self.links.get(&node).is_some_and(|link| link.is_lost()) => {
                self.feed(Input::NodeLost(node, self.links[&node].loss()))
            }
            Event::Lost | Event::Order { .. } => {}
        }
    }

    /// What nobody sends news of.
    fn poll(&mut self) {
        for link in self.links.clone().into_values() {
            if let Some(Message::Refused(why)) = link.try_receive() {
                self.feed(Input::NodeRefused(link.node, why));
            }
        }
        if !self.attempt.is_running() {
            return;
        }
        let slot = self.slot(0);
        let position = Position {
            phase: Phase::from_code(slot.get(Cell::Phase) as u32),
            epoch: slot.get(Cell::Epoch),
            step: slot.get(Cell::Step),
            samples_done: slot.get(Cell::SamplesDone),
            samples_in_phase: slot.get(Cell::SamplesInPhase),
            samples_seen: self.slots().map(|slot| slot.get(Cell::SamplesSeen)).sum(),
            loss: f64::from_bits(slot.get(Cell::Loss)),
        };
        // A validation or test that is cut short would have to be redone.
        let head = self.open_head.filter(|_| position.phase == Some(Phase::Train));
        self.context.tell(Update::Progress(position));
        if let Some(node) = head.and_then(|head| head.arrival(&mut *self.context.watcher)) {
            self.feed(Input::NodeArrived(node));
        }
        if let Some(written) = self.outputs.newly_written() {
            for rank in 0..self.spec.assignment.world_size {
                self.order(Who::Rank(rank), Some(ToChild::Written(written)));
            }
        }
        if let Some(failure) = self.outputs.lost_folder() {
            self.feed(Input::StorageFailed(failure));
        }
    }

    fn status(&self) -> Status {
        let read = |slot: Slot| Reading {
            heartbeats: slot.get(Cell::Heartbeats),
            activity: slot.activity(),
            commit: slot.get(Cell::Commit),
            epoch: slot.get(Cell::Epoch),
            step: slot.get(Cell::Step),
            phase: Phase::from_code(slot.get(Cell::Phase) as u32),
            sample_ids: slot.ids(),
        };
        let connected = self.links.values().filter(|link| !link.is_lost());
        Status {
            ranks: self.slots().map(read).collect(),
            snapshot: self.processes.snapshots.as_ref().and_then(|regions| regions.newest_commit()),
            silences: connected.map(|link| (link.node, link.silence())).collect(),
        }
    }

    /// `None` is to kill it.
    fn order(&mut self, who: Who, message: Option<ToChild>) {
        if let Who::Rank(rank) = who
            && let Some(RemoteRank { link, .. }) = self.remote.get(&rank)
        {
            link.report(Event::Order { attempt: self.spec.assignment.attempt, rank, message });
        } else {
            self.processes.order(who, message);
        }
    }

    fn open(&mut self) -> Option<Result<(), String>> {
        let (spec, plan) = (self.spec, self.plan.as_ref()?);
        let step = self.slot(0).get(Cell::Step);
        if let Err(error) = self.outputs.open(self.context, plan, step) {
            return Some(Err(error.to_string()));
        }
        // Only now is it certain that they can be honoured.
        if let Job::Train { resume: Some(resume), .. } = &spec.job {
            resume.changes.iter().for_each(|change| self.context.note(change.to_string()));
        }
        plan.notes.iter().for_each(|note| self.context.note(note.clone()));
        self.context.tell(Update::Started(Start {
            experiment: spec.experiment,
            plan,
            run_dir: spec.lock.map(|_| spec.run_dir.path()),
            threads: spec.assignment.threads,
        }));
        Some(Ok(()))
    }

    fn collect(&mut self, node: Option<u32>) -> Input {
        let (store, mut fetched) = (self.spec.folder().checkpoints(), Ok(()));
        if let Some(node) = node.filter(|_| self.spec.trains()) {
            let taken = cluster::take_newest(self.links[&node], &store, &mut *self.context.watcher);
            let stays =
                |error| format!("it stays on node {node}, where `resume` finds it: {error}");
            fetched = taken.map(drop).map_err(stays);
        }
        self.outputs.sync();
        Input::Collected(fetched, self.spec.saved_step().map(|step| (step, store.path_of(step))))
    }

    fn conclude(mut self, source: &Source) -> Result<Result<Summary, Report>, Refusal> {
        if let Some(signal) = self.attempt.late_signal() {
            let _ = self.context.inbox.sender.send(News::Signal(signal));
        }
        let mut outcome = match self.attempt.verdict() {
            Verdict::Refused(cause, rank) => return Err(self.refusal(source, cause, rank)),
            Verdict::Finished(summary) => Ok(*summary),
            Verdict::Failed { failure, backtrace, save_error } => {
                Err(Report { backtrace, save_error, ..Report::bare(failure) })
            }
        };
        for file in self.mapped.rewritten() {
            self.context.warn(format!(
                "{} was rewritten during the run; if it is an array or a library, which are read \
                 in place, the results can't be trusted",
                file.display()
            ));
        }
        // Whatever else went wrong probably followed from this, and nothing else says where to look.
        if let Some(lost) = self.outputs.lost_folder() {
            self.outputs.restore_folder(self.context);
            let mut report = outcome.err().unwrap_or_else(|| Report::bare(lost.clone()));
            if report.failure.message != lost.message {
                report.failure.message = format!("{} ({})", lost.message, report.failure.message);
            }
            outcome = Err(report);
        }
        if let Err(report) = &mut outcome {
            let folder = self.spec.folder();
            folder.checkpoints().tidy();
            report.failure.saved_step = self.spec.saved_step();
            report.run_dir = self.spec.trains().then(|| folder.path().to_owned());
            if let Some(rank) = report.failure.rank
                && let Some((path, tail)) = self.log_of(rank)
            {
                (report.log, report.log_tail) = (Some(path), tail);
                report.log_node = self.remote.get(&rank).map(|remote| remote.link.node);
            }
        }
        Ok(outcome)
    }

    fn refusal(&self, source: &Source, cause: Cause, rank: u32) -> Refusal {
        let mut refusal = match cause.key {
            Some(key) => source.explain(&Invalid::new(key, cause.message)),
            None => Refusal::new(cause.message),
        };
        (refusal.kind, refusal.backtrace) = (cause.kind, cause.backtrace);
        refusal.log_tail = self.log_of(rank).map(|(_, tail)| tail).unwrap_or_default();
        refusal
    }

    fn log_of(&self, rank: u32) -> Option<(PathBuf, String)> {
        let own = self.processes.get(Who::Rank(rank)).map(|process| process.log());
        own.or_else(|| self.remote.get(&rank)?.log.clone())
    }

    fn slot(&self, rank: u32) -> Slot<'_> {
        match (rank.checked_sub(self.spec.resources.placements.len() as u32), &self.mirror) {
            (Some(beyond), Some(mirror)) => mirror.slot(beyond),
            _ => self.processes.status.slot(rank),
        }
    }

    fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..self.spec.assignment.world_size).map(|rank| self.slot(rank))
    }
}

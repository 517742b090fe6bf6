//! A node and its link to node 0. Beyond node 0, it stands in for `run::follow` and `run::relay`.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use orchestrator_protocol::message::ToChild;
use orchestrator_vocabulary::{Failure, FailureKind};

use super::events::{Down, Event, Report, Request, Up};
use super::schedule::{Channel, Schedule};
use super::workers::Workers;
use crate::attempt::Who;
use crate::attempt::relay::{Command, Input, Relay};

pub const PATIENCE: Duration = Duration::from_secs(1);
const NODE_TIMEOUT_MS: u64 = 5_000;

#[derive(Default)]
pub struct Node {
    pub number: u32,
    pub ranks: Range<u32>,
    /// How many it had before this one.
    pub link: u32,
    pub cut_at: Option<u64>,
    /// As far as node 0 knows.
    pub is_lost: bool,
    pub relay: Option<Relay>,
    pub cases: Vec<&'static str>,
    /// Requests wait here while it relays, and orders while it doesn't.
    requests: VecDeque<Request>,
    orders: Vec<(u64, u32, Option<ToChild>)>,
    /// It was killed, or has refused to start.
    is_deaf: bool,
    has_lost_head: bool,
}

impl Node {
    pub fn new(number: u32, ranks: Range<u32>) -> Self {
        Self { number, ranks, ..Self::default() }
    }

    pub fn come_back(&mut self) {
        let (link, cases) = (self.link + 1, std::mem::take(&mut self.cases));
        *self = Self { link, cases, ..Self::new(self.number, self.ranks.clone()) };
    }

    pub fn up(&self, schedule: &mut Schedule, up: Up) {
        schedule.send(Channel::FromNode(self.number), Event::AtHead(self.number, self.link, up));
    }

    pub fn down(&self, schedule: &mut Schedule, down: Down) {
        schedule.send(Channel::ToNode(self.number), Event::AtNode(self.number, self.link, down));
    }

    pub fn kill(&mut self, schedule: &mut Schedule, workers: &mut Workers) {
        (self.relay, self.is_deaf) = (None, true);
        self.requests.clear();
        workers.kill_node(self.number);
        self.up(schedule, Up::Lost(FailureKind::Signal));
    }

    pub fn cut(&mut self, schedule: &mut Schedule) {
        self.cut_at = Some(schedule.now);
        let (node, link) = (self.number, self.link);
        schedule.after(NODE_TIMEOUT_MS, Event::AtHead(node, link, Up::Lost(FailureKind::Stall)));
        schedule.after(NODE_TIMEOUT_MS, Event::AtNode(node, link, Down::Lost));
    }

    pub fn hear_head(&mut self, schedule: &mut Schedule, workers: &mut Workers, down: Down) {
        match down {
            Down::Lost => self.has_lost_head = true,
            _ if self.cut_at.is_some() || self.is_deaf => {}
            Down::Order(attempt, rank, message) => self.orders.push((attempt, rank, message)),
            Down::Request(request) => self.requests.push_back(request),
        }
        self.serve(schedule, workers);
    }

    pub fn hear_rank(
        &mut self,
        schedule: &mut Schedule,
        workers: &Workers,
        rank: u32,
        report: Report,
    ) {
        let Some(relay) = &mut self.relay else { return };
        if let Report::Exited(_) = report {
            relay.handle(Input::Exited(rank));
            relay.is_over().then(|| schedule.soon(Event::RelayReturns(self.number, self.link)));
        }
        self.report_status(schedule, workers);
        self.up(schedule, Up::Report(Who::Rank(rank), report));
    }

    pub fn tick(&mut self, schedule: &mut Schedule, workers: &mut Workers) {
        if !self.has_ranks() {
            return;
        }
        if self.has_lost_head {
            self.feed(schedule, workers, Input::HeadLost(Failure::new(FailureKind::Stall, "lost")));
        }
        self.report_status(schedule, workers);
        self.feed(schedule, workers, Input::Tick { has_save_advanced: false });
    }

    pub fn end_relay(&mut self, schedule: &mut Schedule, workers: &mut Workers) {
        if self.requests.front() == Some(&Request::Prepare) {
            self.cases.push("next attempt's request meets the relay's last tick");
        }
        self.feed(schedule, workers, Input::Tick { has_save_advanced: false });
        self.relay = None;
        self.serve(schedule, workers);
    }

    fn has_ranks(&self) -> bool {
        self.relay.as_ref().is_some_and(|relay| !relay.is_over())
    }

    fn serve(&mut self, schedule: &mut Schedule, workers: &mut Workers) {
        while self.relay.is_none()
            && let Some(request) = self.requests.pop_front()
        {
            match request {
                Request::Prepare => self.up(schedule, Up::Prepared),
                Request::Give => self.up(schedule, Up::Given),
                Request::Start if schedule.one_in(20) => {
                    self.is_deaf = true;
                    self.up(schedule, Up::Refused);
                }
                Request::Start => {
                    self.relay = Some(Relay::new(schedule.attempt, self.ranks.clone(), PATIENCE));
                    workers.start_ranks(schedule, self.number, self.ranks.clone());
                }
            }
        }
        if !self.has_ranks() {
            return;
        }
        for (attempt, rank, message) in std::mem::take(&mut self.orders) {
            let commands =
                self.feed(schedule, workers, Input::Order { attempt, rank, message, commit: 0 });
            if attempt != schedule.attempt {
                assert_eq!(commands, 0, "an order of an earlier attempt is obeyed");
                self.cases.push("order outlives its attempt");
            }
        }
    }

    /// Gives the number of commands.
    fn feed(&mut self, schedule: &mut Schedule, workers: &mut Workers, input: Input) -> usize {
        let commands = self.relay.as_mut().map(|relay| relay.handle(input)).unwrap_or_default();
        let count = commands.len();
        for command in commands {
            match command {
                Command::Send(rank, word) => workers.order(schedule, Who::Rank(rank), Some(word)),
                Command::Kill(rank) => workers.order(schedule, Who::Rank(rank), None),
                Command::Open => {}
                Command::ReleaseClaim => _ = workers.claims.remove(&self.number),
                Command::ServeCheckpoint => {
                    if self.requests.pop_front() == Some(Request::Give) {
                        self.up(schedule, Up::Given);
                    }
                }
            }
        }
        count
    }

    fn report_status(&self, schedule: &mut Schedule, workers: &Workers) {
        let slot = |rank| (rank, workers.all[&Who::Rank(rank)].slot.clone());
        self.up(schedule, Up::Status(self.ranks.clone().map(slot).collect()));
    }
}

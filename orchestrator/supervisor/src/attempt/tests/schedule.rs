//! Simulated time, in milliseconds, and seeded chance.

use std::collections::BTreeMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::events::{Event, Happening};
use crate::attempt::Who;

/// Each keeps its messages in order; between two of them there is no order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    ToProcess(Who),
    FromProcess(Who),
    ToNode(u32),
    FromNode(u32),
}

pub struct Schedule {
    pub now: u64,
    /// The last that was started.
    pub attempt: u64,
    state: u64,
    count: u64,
    events: BTreeMap<(u64, u64), Event>,
    last_arrivals: BTreeMap<Channel, u64>,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        let state = xxh3_64_with_seed(&[], seed) | 1;
        Self {
            now: 0,
            attempt: 0,
            state,
            count: 0,
            events: BTreeMap::new(),
            last_arrivals: BTreeMap::new(),
        }
    }

    /// By xorshift.
    pub fn pick(&mut self, range: Range<u64>) -> u64 {
        self.state ^= self.state << 13;
        self.state ^= self.state >> 7;
        self.state ^= self.state << 17;
        range.start + (self.state >> 16) % (range.end - range.start)
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.pick(0..count) == 0
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.pick(0..choices.len() as u64) as usize]
    }

    /// Mostly none to speak of, and now and then several ticks.
    pub fn delay(&mut self) -> u64 {
        let longest = self.one_of(&[3, 3, 3, 3, 3, 60, 60, 300]);
        self.pick(0..longest)
    }

    pub fn after(&mut self, delay: u64, event: Event) {
        self.count += 1;
        self.events.insert((self.now + delay, self.count), event);
    }

    pub fn plan(&mut self, delay: Range<u64>, happening: Happening) {
        let delay = self.pick(delay);
        self.after(delay, Event::Within(self.attempt, happening));
    }

    pub fn soon(&mut self, event: Event) {
        let delay = self.delay();
        self.after(delay, event);
    }

    pub fn send(&mut self, channel: Channel, event: Event) {
        let earliest = self.now + self.delay();
        let arrival = self.last_arrivals.entry(channel).or_default();
        *arrival = earliest.max(*arrival);
        let delay = *arrival - self.now;
        self.after(delay, event);
    }

    pub fn next(&mut self) -> Option<Event> {
        let ((time, _), event) = self.events.pop_first()?;
        self.now = time;
        Some(event)
    }
}

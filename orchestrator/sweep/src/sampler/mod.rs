//! Picks a trial's values: a function of the seed, the trial's number and the trials before it, so
//! there is no state to save.

mod parzen;
mod tpe;

use orchestrator_config::options::sweep::Sampler;
use orchestrator_config::seed;

use crate::{Point, Space};

/// How often to draw again for a point that no trial has had.
const REDRAWS: usize = 200;

/// The trials so far.
#[derive(Clone, Debug, Default)]
pub struct History<'a> {
    /// Those with a value, best first.
    pub ranked: Vec<&'a Point>,
    /// Those that failed or are still running: places to keep away from.
    pub unranked: Vec<&'a Point>,
}

impl History<'_> {
    fn all(&self) -> impl Iterator<Item = &Point> {
        self.ranked.iter().chain(&self.unranked).copied()
    }

    fn has(&self, point: &Point) -> bool {
        self.all().any(|earlier| earlier == point)
    }
}

/// The values of the trial that follows `history`.
pub fn suggest(sampler: Sampler, space: &Space, seed: u64, history: &History) -> Point {
    let earlier = history.all().count() as u64;
    let mut dice = Dice::new(seed, earlier);
    match sampler {
        Sampler::Grid => space.nth(earlier),
        Sampler::Random => untried(space, history, &mut dice),
        Sampler::Tpe => tpe::suggest(space, history, &mut dice)
            .unwrap_or_else(|| untried(space, history, &mut dice)),
    }
}

/// A run gives the same result every time, so trying a point again would teach nothing.
fn untried(space: &Space, history: &History, dice: &mut Dice) -> Point {
    let drawn = (0..REDRAWS).map(|_| dice.point(space));
    let listed = (0..space.count().unwrap_or(0)).map(|index| space.nth(index));
    let found = drawn.chain(listed).find(|point| !history.has(point));
    found.unwrap_or_else(|| dice.point(space))
}

/// Random numbers that are the same on every machine.
pub(crate) struct Dice {
    seed: u64,
    stream: u64,
    thrown: u64,
}

impl Dice {
    pub fn new(seed: u64, stream: u64) -> Self {
        Self { seed, stream, thrown: 0 }
    }

    pub fn point(&mut self, space: &Space) -> Point {
        space.axes.iter().map(|axis| axis.at(self.uniform())).collect()
    }

    /// From 0 to below 1.
    fn uniform(&mut self) -> f64 {
        self.thrown += 1;
        let bits = seed::derive(self.seed, "sweep", &[self.stream, self.thrown]);
        (bits >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Box and Muller's transform.
    fn normal(&mut self) -> f64 {
        let radius = (-2.0 * libm::log(1.0 - self.uniform())).sqrt();
        radius * libm::cos(std::f64::consts::TAU * self.uniform())
    }
}

#[cfg(test)]
mod tests;

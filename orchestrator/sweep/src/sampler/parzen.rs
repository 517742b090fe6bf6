//! A density over the space: a kernel around each of some trials, and a uniform one so that no
//! place is ruled out. `libm` keeps the arithmetic, and so the trials, the same on every machine.

use std::f64::consts::{SQRT_2, TAU};

use super::Dice;
use crate::space::{Axis, Point, Space};

/// A kernel spans at least this much of the gap between countable values, or it would never move.
const LEAST_REACH: f64 = 0.4;
/// The chance that a choice is drawn afresh, per unit of width.
const RESTLESSNESS: f64 = 3.0;

pub struct Mixture<'a> {
    space: &'a Space,
    shapes: Vec<Shape>,
    kernels: Vec<Kernel>,
}

struct Kernel {
    /// On the unit scale.
    centre: Vec<f64>,
    weight: f64,
    /// The logarithm of the weight, and of what makes the kernel integrate to 1.
    log_factor: f64,
}

/// A kernel along one axis.
#[derive(Clone, Copy)]
enum Shape {
    /// A normal distribution, cut off at the ends.
    Bell { width: f64 },
    /// The same choice, or with some chance any.
    Pick { afresh: f64, count: f64 },
}

impl Shape {
    fn of(axis: &Axis, width: f64) -> Self {
        let count = axis.count().map_or(f64::INFINITY, |count| count as f64);
        match axis {
            Axis::List { is_ordered: false, .. } => {
                Self::Pick { afresh: RESTLESSNESS * width, count }
            }
            _ => Self::Bell { width: width.max(LEAST_REACH / count) },
        }
    }

    fn draw(self, centre: f64, dice: &mut Dice) -> f64 {
        match self {
            Self::Bell { width } => loop {
                let unit = centre + width * dice.normal();
                if (0.0..=1.0).contains(&unit) {
                    return unit;
                }
            },
            Self::Pick { afresh, .. } if dice.uniform() < afresh => dice.uniform(),
            Self::Pick { .. } => centre,
        }
    }

    fn log_height(self, centre: f64, unit: f64) -> f64 {
        match self {
            Self::Bell { width } => -0.5 * (unit - centre) * (unit - centre) / (width * width),
            Self::Pick { afresh, count } if unit == centre => {
                libm::log(afresh + (1.0 - afresh) * count)
            }
            Self::Pick { afresh, .. } => libm::log(afresh),
        }
    }

    fn log_area(self, centre: f64) -> f64 {
        let Self::Bell { width } = self else { return 0.0 };
        let within = |distance: f64| libm::erf(distance / (width * SQRT_2)) / 2.0;
        libm::log((within(centre) + within(1.0 - centre)) * width * TAU.sqrt())
    }
}

impl<'a> Mixture<'a> {
    /// The weights are relative; the uniform part weighs as much as an average trial.
    pub fn new<'p>(
        space: &'a Space,
        width: f64,
        weighted: impl Iterator<Item = (&'p Point, f64)>,
    ) -> Self {
        let shapes: Vec<_> = space.axes.iter().map(|axis| Shape::of(axis, width)).collect();
        let weighted: Vec<_> = weighted.collect();
        let (count, total) =
            (weighted.len() as f64, weighted.iter().map(|each| each.1).sum::<f64>());
        let kernel = |(point, weight): (&Point, f64)| {
            let (centre, weight) = (units(space, point), weight / total * count / (count + 1.0));
            let areas = shapes.iter().zip(&centre).map(|(shape, centre)| shape.log_area(*centre));
            Kernel { log_factor: libm::log(weight) - areas.sum::<f64>(), centre, weight }
        };
        Self { space, kernels: weighted.into_iter().map(kernel).collect(), shapes }
    }

    pub fn draw(&self, dice: &mut Dice) -> Point {
        let mut left = dice.uniform();
        let picked = self.kernels.iter().find(|kernel| {
            left -= kernel.weight;
            left < 0.0
        });
        let Some(kernel) = picked else { return dice.point(self.space) };
        let axes = self.space.axes.iter().zip(&self.shapes).zip(&kernel.centre);
        axes.map(|((axis, shape), centre)| axis.at(shape.draw(*centre, dice))).collect()
    }

    pub fn log_density(&self, point: &Point) -> f64 {
        let units = units(self.space, point);
        let of_kernel = |kernel: &Kernel| {
            let axes = self.shapes.iter().zip(&kernel.centre).zip(&units);
            let heights = axes.map(|((shape, centre), unit)| shape.log_height(*centre, *unit));
            kernel.log_factor + heights.sum::<f64>()
        };
        let uniform = -libm::log(self.kernels.len() as f64 + 1.0);
        let parts: Vec<_> = self.kernels.iter().map(of_kernel).chain([uniform]).collect();
        let largest = parts.iter().copied().fold(uniform, f64::max);
        largest + libm::log(parts.iter().map(|part| libm::exp(part - largest)).sum())
    }
}

fn units(space: &Space, point: &Point) -> Vec<f64> {
    space.axes.iter().zip(point).map(|(axis, coordinate)| axis.unit(*coordinate)).collect()
}

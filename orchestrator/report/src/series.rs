//! A curve of any length in a bounded number of points.

use itertools::Itertools;

/// Between this many and twice as many buckets are kept.
const BUCKETS: usize = 250;

pub type Point = (f64, f64);

/// Each bucket keeps its lowest and its highest point, so no spike is lost.
#[derive(Clone, Debug, Default)]
pub struct Series {
    buckets: Vec<[Point; 2]>,
    /// A bucket takes 2 to the power of this many points.
    halvings: u32,
    count: u64,
    pub last: Option<Point>,
}

impl Series {
    pub fn push(&mut self, point: Point) {
        let merge = |[low, high]: [Point; 2], [lower, higher]: [Point; 2]| {
            [
                if lower.1 < low.1 { lower } else { low },
                if higher.1 > high.1 { higher } else { high },
            ]
        };
        match self.buckets.last_mut().filter(|_| !self.count.is_multiple_of(1 << self.halvings)) {
            Some(bucket) => *bucket = merge(*bucket, [point; 2]),
            None => {
                if self.buckets.len() == 2 * BUCKETS {
                    self.buckets =
                        self.buckets.chunks(2).map(|pair| merge(pair[0], pair[1])).collect();
                    self.halvings += 1;
                }
                self.buckets.push([point; 2]);
            }
        }
        self.count += 1;
        self.last = Some(point);
    }

    /// Its point there, or the nearest that thinning has kept.
    pub fn at(&self, across: f64) -> Option<Point> {
        let distance = |point: &Point| (point.0 - across).abs();
        self.points().into_iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    pub fn points(&self) -> Vec<Point> {
        let points = self.buckets.iter().flatten().copied().chain(self.last);
        points.sorted_by(|a, b| a.0.total_cmp(&b.0)).dedup().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_curve_keeps_its_spikes_and_its_end() {
        let mut series = Series::default();
        for step in 0..100_000 {
            let spike = [(31_337, 9.0), (77_777, -9.0)].into_iter().find(|(at, _)| *at == step);
            series.push((step.into(), spike.map_or(f64::from(step % 7), |(_, value)| value)));
        }
        let points = series.points();
        assert!(points.len() <= 4 * BUCKETS + 1);
        assert!(
            [(31_337.0, 9.0), (77_777.0, -9.0), (99_999.0, 4.0)]
                .iter()
                .all(|point| points.contains(point))
        );
    }
}

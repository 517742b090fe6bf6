//! Exact nearest neighbours. An index only narrows down the candidates; one function ranks them, by
//! distance and then by data order, so both indexes give the same answer.

use kdtree::KdTree;
use orchestrator_plugin::prelude::*;
use serde::Deserialize;

/// With more dimensions a tree visits most of its leaves, and matrix products are faster.
const WIDEST_FOR_A_TREE: usize = 6;
/// How many distances one matrix product gives.
const PRODUCT_SIZE: usize = 1 << 21;

pub struct Points {
    pub width: usize,
    pub values: Vec<f64>,
}

impl Points {
    pub fn len(&self) -> usize {
        self.values.len() / self.width.max(1)
    }

    pub fn get(&self, sample: usize) -> &[f64] {
        &self.values[sample * self.width..][..self.width]
    }

    /// Distances then rank as angles do. Zeros stay as they are.
    pub fn scale_to_unit_length(&mut self) {
        for point in self.values.chunks_mut(self.width.max(1)) {
            let length = point.iter().map(|value| value * value).sum::<f64>().sqrt();
            point.iter_mut().for_each(|value| *value /= length.max(f64::MIN_POSITIVE));
        }
    }

    fn matrix(&self, samples: &[usize]) -> Tensor {
        let values: Vec<f64> =
            samples.iter().flat_map(|sample| self.get(*sample)).copied().collect();
        Tensor::from_slice(&values).view([-1, self.width as i64])
    }
}

pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Index {
    Auto,
    KdTree,
    Matrix,
}

impl Index {
    /// Gives `visit` each query with its `count` nearest others in `database`, nearest first.
    pub fn search(
        self,
        points: &Points,
        queries: &[usize],
        database: &[usize],
        count: usize,
        mut visit: impl FnMut(usize, &[usize]),
    ) -> Result<()> {
        let rank = |query: usize, candidates: Vec<usize>| {
            let distance = |other| (squared_distance(points.get(query), points.get(other)), other);
            let mut found: Vec<_> =
                candidates.into_iter().filter(|other| *other != query).map(distance).collect();
            found.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
            visit(query, &Vec::from_iter(found.into_iter().take(count).map(|(_, other)| other)));
            progress();
        };
        // One more, since the query may find itself.
        let needed = count.saturating_add(1).min(database.len());
        let uses_tree = match self {
            Self::Auto => points.width <= WIDEST_FOR_A_TREE,
            Self::KdTree => true,
            Self::Matrix => false,
        };
        match uses_tree {
            true => by_tree(points, queries, database, needed, rank),
            false => by_products(points, queries, database, needed, rank),
        }
    }
}

/// Offers each query's `needed` nearest, and all that tie with the last of them.
fn by_tree(
    points: &Points,
    queries: &[usize],
    database: &[usize],
    needed: usize,
    mut offer: impl FnMut(usize, Vec<usize>),
) -> Result<()> {
    // Points that come in order, as along a route, would make the tree a chain.
    let mut scattered = database.to_vec();
    scattered.sort_by_key(|sample| sample.reverse_bits());
    let mut tree = KdTree::new(points.width);
    for sample in scattered {
        tree.add(points.get(sample), sample)?;
    }
    for &query in queries {
        let (mut candidates, mut farthest) = (Vec::new(), 0.0);
        for (distance, sample) in tree.iter_nearest(points.get(query), &squared_distance)? {
            if candidates.len() >= needed && distance > farthest {
                break;
            }
            farthest = distance;
            candidates.push(*sample);
        }
        offer(query, candidates);
    }
    Ok(())
}

/// Offers each query's `needed` nearest, and all that rounding could have put behind them.
fn by_products(
    points: &Points,
    queries: &[usize],
    database: &[usize],
    needed: usize,
    mut offer: impl FnMut(usize, Vec<usize>),
) -> Result<()> {
    let known = points.matrix(database);
    // Far from the origin, the products would lose the digits that tell points apart.
    let centre = known.mean_dim(0, true, None);
    let known = known - &centre;
    let squares = |points: &Tensor| points.square().sum_dim_intlist(1, true, None);
    let (known_squares, rounding) =
        (squares(&known).tr(), 8.0 * (points.width + 4) as f64 * f64::EPSILON);
    for queries in queries.chunks(PRODUCT_SIZE.div_ceil(database.len())) {
        let asked = points.matrix(queries) - &centre;
        // The squared distances, less the query's own square, which is the same along a row.
        let scores = known_squares.f_addmm(&(&asked * -2.0), &known.tr())?;
        let last = scores.f_topk(needed as i64, 1, false, false)?.0.amax(1, true);
        let slack = (squares(&asked) + known_squares.max()) * rounding;
        let pairs =
            Vec::<i64>::try_from(scores.le_tensor(&(last + slack)).nonzero().flatten(0, -1))?;
        for row in pairs.as_chunks::<2>().0.chunk_by(|a, b| a[0] == b[0]) {
            let candidates = row.iter().map(|[_, column]| database[*column as usize]).collect();
            offer(queries[row[0][0] as usize], candidates);
        }
    }
    Ok(())
}

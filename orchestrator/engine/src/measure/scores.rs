//! Metrics from sums, and from rows.

use std::collections::BTreeMap;

use orchestrator_store::number::{Metrics, Reading};
use orchestrator_store::sums::MetricSums;
use orchestrator_toolbox::metric::{self, Score, Tally};
use orchestrator_vocabulary::{LOSS, Phase};
use tch::Tensor;

use super::{BAD_SAMPLES, METRIC_ROWS, Measurer, is_in_phase};
use crate::parts::{Field, Gathered, Result, readings};

impl Measurer {
    /// `None` without a loss.
    pub fn total_loss(&self, sums: &MetricSums) -> Option<f64> {
        let terms = sums.mean_losses().map(|(name, mean)| self.scale(name) * mean);
        terms.reduce(|total, term| total + term)
    }

    pub fn scores(&self, sums: &MetricSums) -> Metrics {
        let mut metrics = readings(&sums.scalars);
        metrics.extend(sums.mean_losses().map(|(name, mean)| (name.clone(), mean.into())));
        metrics.extend(self.total_loss(sums).map(|total| (LOSS.to_owned(), total.into())));
        metrics.extend(
            sums.sums.get(BAD_SAMPLES).map(|count| (BAD_SAMPLES.into(), count[0].0.into())),
        );
        let sums = sums
            .sums
            .iter()
            .map(|(name, sums)| (name, Tally::Sums(sums.iter().map(|sum| sum.0).collect())));
        metrics.extend(sums.filter_map(|(name, tally)| self.score(name, &tally)));
        metrics
    }

    /// Whether anything needs this phase's per-sample rows.
    pub fn needs_rows(&self, phase: Phase) -> bool {
        let mut metrics = self.metrics.values();
        self.gather.contains_key(&phase)
            || metrics.any(|each| each.kind.needs_rows() && is_in_phase(each, phase))
    }

    /// The metrics that need every sample.
    pub fn row_scores(&self, gathered: &Gathered) -> Result<Metrics> {
        let mut by_metric: BTreeMap<String, Vec<Tensor>> = BTreeMap::new();
        let is_needed = self.metrics.values().any(|each| each.kind.needs_rows());
        for place in gathered.index.iter().filter(|_| is_needed) {
            for (field, column) in gathered.rows.read(place)?.fields {
                if let Some(name) = field.strip_prefix(METRIC_ROWS)
                    && let Field::Tensor(rows) = Field::from_column(column)?
                {
                    by_metric.entry(name.to_owned()).or_default().push(rows);
                }
            }
        }
        let mut metrics = Metrics::new();
        for (name, blocks) in by_metric {
            // Batches of sequences differ in length; the metrics skip what is NaN.
            let widest = blocks.iter().map(|rows| rows.size()[1]).max().unwrap_or(0);
            let padded: Vec<_> = blocks
                .iter()
                .map(|rows| rows.pad([0, widest - rows.size()[1]], "constant", f64::NAN))
                .collect();
            metrics.extend(self.score(&name, &Tally::Rows(Tensor::f_cat(&padded, 0)?)));
        }
        Ok(metrics)
    }

    /// `None` for a metric that a resumed run no longer has.
    fn score(&self, name: &str, tally: &Tally) -> Option<(String, Reading)> {
        let reading = match metric::score(&self.metrics.get(name)?.kind, tally) {
            Score::Number(number) => number.into(),
            Score::Matrix(rows) => Reading::matrix(rows),
            other => unreachable!("the engine's own toolbox gave {other:?}"),
        };
        Some((name.to_owned(), reading))
    }
}

//! For a sink: reading all that there is to show.

use std::collections::BTreeMap;

use orchestrator_abi::topic;

use crate::{Event, EventKind, MediaRecord, Plots, Setup};

impl Setup {
    /// The experiment's `[plots]`: `plots().of(name)` gives a name's options.
    pub fn plots(&self) -> Plots {
        Plots::of_experiment(self.experiment())
    }

    /// For a background handler that shows the run: asks for its start and end, and for every event
    /// that can bring a number, a matrix or media to show.
    pub fn subscribe_to_plots(&mut self) -> Plots {
        use EventKind::*;
        for event in [RunStart, PhaseScored, EpochEnd, CheckpointSaved, MediaRecorded, RunEnd] {
            self.subscribe(event);
        }
        let plots = self.plots();
        for every in plots.intervals() {
            self.subscribe(StepEnd).every(every);
        }
        plots
    }
}

impl Event<'_> {
    /// At `MediaRecorded`, unless it is of a kind that only a later orchestrator knows.
    pub fn media(&self) -> Option<MediaRecord> {
        serde_json::from_str(&self.call.text(topic::DETAIL, "media")?).ok()
    }

    /// The metrics that are matrices, row by row: a confusion matrix has a row for each true class.
    pub fn matrices(&self) -> BTreeMap<String, Vec<Vec<f64>>> {
        let json = self.call.text(topic::DETAIL, "matrices").unwrap_or_default();
        let all: BTreeMap<String, serde_json::Value> =
            serde_json::from_str(&json).unwrap_or_default();
        let row = |row: Vec<Option<f64>>| row.iter().map(|cell| cell.unwrap_or(f64::NAN)).collect();
        // One by one, since a later orchestrator may have metrics of other shapes.
        let matrix = |(name, rows)| {
            let rows: Vec<_> = serde_json::from_value(rows).ok()?;
            Some((name, rows.into_iter().map(row).collect()))
        };
        all.into_iter().filter_map(matrix).collect()
    }

    /// The [`metrics`](Self::metrics) that a sink is to show: at `StepEnd`, only those that are
    /// due.
    pub fn plotted_metrics(&self, plots: &Plots) -> BTreeMap<String, f64> {
        let mut metrics = self.metrics();
        metrics
            .retain(|name, _| self.kind != EventKind::StepEnd || plots.is_due(name, self.step()));
        metrics
    }
}

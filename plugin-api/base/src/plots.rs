//! Recording histograms, images and text; and, for a sink, reading all that there is to show.

use std::collections::BTreeMap;

use orchestrator_abi::{ArrayRef, Value, topic};

use crate::boundary::Call;
use crate::{DType, Event, EventKind, MediaRecord, Plots, Setup};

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

impl Call<'_> {
    pub fn is_plotted(&self, name: &str) -> bool {
        self.get(topic::PLOTTED, name, 0, |_| Some(())).is_some()
    }
}

impl Event<'_> {
    /// Whether a histogram, image or text of this name would be kept: on rank 0, once per step and
    /// phase, and in training only as often as `[plots]` says. Ask before working to make one.
    pub fn is_plotted(&self, name: &str) -> bool {
        self.call.is_plotted(name)
    }

    /// Values that aren't finite are left out.
    pub fn record_histogram(&mut self, name: &str, values: &[f64]) {
        if self.is_plotted(name) {
            let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
            let shape = &[values.len() as i64];
            let array = ArrayRef { dtype: DType::F64 as u32, shape, bytes: &bytes };
            self.call.put(topic::HISTOGRAM, name, &Value::array(array));
        }
    }

    /// `pixels` go row by row, each of one byte (grey), three (RGB) or four (RGBA).
    pub fn record_image(&mut self, name: &str, width: u32, height: u32, pixels: &[u8]) {
        let channels = pixels.len().checked_div(width as usize * height as usize).unwrap_or(0);
        let shape = &[height.into(), width.into(), channels as i64];
        let array = ArrayRef { dtype: DType::U8 as u32, shape, bytes: pixels };
        self.call.put(topic::IMAGE, name, &Value::array(array));
    }

    pub fn record_text(&mut self, name: &str, text: &str) {
        self.call.put(topic::TEXT, name, &Value::text(text));
    }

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

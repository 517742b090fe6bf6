//! `type = "tensorboard"`: event files, in the run folder's subfolder of the handler's name.

mod event_file;
mod protobuf;
mod summary;

use std::path::PathBuf;

use event_file::EventFile;
use orchestrator_plugin_base::{
    Context, Event, EventKind, Handler, Media, NoParameters, Phase, Plots, Result, Setup, export,
};
use protobuf::SummaryValue;
use summary::Label;

struct TensorBoard {
    folder: PathBuf,
    plots: Plots,
    classes: Vec<String>,
    /// What describes the experiment, until the run starts.
    introduction: Vec<SummaryValue>,
    /// Made only once the run starts: `check` must leave nothing behind.
    file: Option<EventFile>,
}

impl Handler for TensorBoard {
    type Parameters = NoParameters;
    const BACKGROUND: bool = true;

    fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            folder: setup.run_dir().join(setup.name()),
            plots: setup.subscribe_to_plots(),
            classes: setup.data().classes.clone(),
            introduction: vec![
                summary::hyperparameters(setup.settings()),
                summary::text(&Label::plain("experiment"), setup.experiment_toml()),
            ],
            file: None,
        })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        self.write(event).with_context(|| format!("can't write in {}", self.folder.display()))
    }
}

impl TensorBoard {
    fn write(&mut self, event: &Event) -> std::io::Result<()> {
        if event.kind() == EventKind::RunStart {
            self.file = Some(EventFile::continuing(&self.folder, event.step())?);
        }
        let summaries = self.summaries(event);
        self.file.as_mut().map_or(Ok(()), |file| file.write(event.step(), summaries))
    }

    fn summaries(&mut self, event: &Event) -> Vec<SummaryValue> {
        let phase = event.phase().unwrap_or(Phase::Train);
        let is_step = event.kind() == EventKind::StepEnd;
        let series = if is_step { "step" } else { phase.name() };
        let label = |tag, name: &str| Label {
            tag,
            title: self
                .plots
                .of(name)
                .title()
                .map(|_| format!("{} ({series})", self.plots.title(name))),
        };
        // A tag holds one kind of value, so what isn't a number has its name first.
        let other = |name: &str| label(format!("{name}/{phase}"), name);

        let mut all = std::mem::take(&mut self.introduction);
        for (name, value) in event.plotted_metrics(&self.plots) {
            all.push(summary::scalar(&label(format!("{series}/{name}"), &name), value));
        }
        if event.kind() == EventKind::PhaseScored {
            for (name, rows) in event.matrices() {
                all.push(summary::text(&other(&name), &table(&rows, &self.classes)));
            }
        }
        all.extend(event.media().and_then(|record| match &record.media {
            Media::Histogram(histogram) => {
                Some(summary::histogram(&other(&record.name), histogram))
            }
            Media::Image(image) => Some(summary::image(&other(&record.name), image)),
            Media::Text(text) => Some(summary::text(&other(&record.name), text)),
            _ => None,
        }));
        all.extend(
            event.failure().map(|end| summary::text(&Label::plain("failure"), &end.message)),
        );
        all
    }
}

/// In aligned columns, headed by the classes if there is a row for each.
fn table(rows: &[Vec<f64>], classes: &[String]) -> String {
    let name = |index: usize| match classes.get(index) {
        Some(class) if classes.len() == rows.len() => class.clone(),
        _ => index.to_string(),
    };
    let number = |value: &f64| format!("{value:.*}", if value.fract() == 0.0 { 0 } else { 4 });
    let head = [String::new()].into_iter().chain((0..rows.first().map_or(0, Vec::len)).map(name));
    let mut cells: Vec<Vec<String>> = vec![head.collect()];
    for (index, row) in rows.iter().enumerate() {
        cells.push([name(index)].into_iter().chain(row.iter().map(number)).collect());
    }
    let width = cells.iter().flatten().map(|cell| cell.chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        Vec::from_iter(row.iter().map(|cell| format!("{cell:>width$}"))).join(" ")
    };
    Vec::from_iter(cells.iter().map(line)).join("\n")
}

export!(handler "tensorboard" => TensorBoard);

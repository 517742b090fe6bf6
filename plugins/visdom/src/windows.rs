//! From events to windows. A plot is Plotly's `data` and `layout`, as Visdom passes them on.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_plugin_base::{
    Event, EventKind, Histogram, Media, MediaRecord, Phase, PlotKind, PlotOptions, Plots, Setup,
    without_secrets,
};
use serde_json::{Value, json};

use crate::dashboard::Dashboard;
use crate::text::{escape, text_window};

/// The latest value of each name that a glob matches.
type Group = BTreeMap<String, f64>;

pub struct Painter {
    plots: Plots,
    classes: Vec<String>,
    experiment: String,
    /// By series and glob.
    groups: BTreeMap<(&'static str, String), Group>,
}

impl Painter {
    pub fn new(setup: &mut Setup) -> Self {
        Self {
            plots: setup.subscribe_to_plots(),
            classes: setup.data().classes.iter().map(|class| escape(class)).collect(),
            experiment: without_secrets(setup.experiment_toml()),
            groups: BTreeMap::new(),
        }
    }

    pub fn paint(&mut self, event: &Event, dashboard: &mut Dashboard) {
        let phase = event.phase().unwrap_or(Phase::Train);
        let place = format!("epoch {}, step {}", event.epoch(), event.step());
        dashboard.status = match (event.kind(), event.failure()) {
            (_, Some(failure)) => format!("stopped at {place}: {}", failure.message),
            (EventKind::RunEnd, None) => format!("completed at {place}"),
            _ => format!("running: {place}"),
        };
        self.numbers(event, phase, dashboard);
        match event.kind() {
            EventKind::RunStart => {
                dashboard.show("experiment", text_window("experiment", &self.experiment))
            }
            EventKind::PhaseScored => {
                for (name, rows) in event.matrices() {
                    dashboard
                        .show(&format!("matrix/{phase}/{name}"), self.heatmap(&name, phase, &rows));
                }
            }
            _ => event.media().into_iter().for_each(|record| self.media(&record, dashboard)),
        }
    }

    fn numbers(&mut self, event: &Event, phase: Phase, dashboard: &mut Dashboard) {
        let series = if event.kind() == EventKind::StepEnd { "step" } else { phase.name() };
        let mut changed = BTreeSet::new();
        for (name, value) in event.plotted_metrics(&self.plots) {
            let options = self.plots.of(&name);
            if let (Some(glob), Some(PlotKind::Bar | PlotKind::Histogram | PlotKind::Text)) =
                (self.plots.glob(&name), options.kind)
            {
                changed.insert(glob);
                self.groups.entry((series, glob.to_owned())).or_default().insert(name, value);
            } else {
                let (id, layout) = (
                    format!("line/{name}"),
                    json!({"showlegend": true, "xaxis": {"title": "step"}}),
                );
                dashboard.show(&id, plot(&self.plots.title(&name), options, Value::Null, layout));
                dashboard.extend(&id, series, event.step(), value);
            }
        }
        for glob in changed {
            let group = &self.groups[&(series, glob.to_owned())];
            let Some(options) = group.keys().next().map(|name| self.plots.of(name)) else {
                continue;
            };
            let title = format!("{} ({series})", options.title().unwrap_or(glob));
            dashboard.show(&format!("group/{series}/{glob}"), group_window(&title, options, group));
        }
    }

    fn heatmap(&self, name: &str, phase: Phase, rows: &[Vec<f64>]) -> Value {
        let options = self.plots.of(name);
        let colors = options.options.get("colormap").cloned().unwrap_or("Viridis".into());
        let mut map = json!({"type": "heatmap", "z": rows, "colorscale": colors});
        let mut layout = json!({"yaxis": {"autorange": "reversed"}});
        if rows.len() == self.classes.len() && rows.iter().all(|row| row.len() == rows.len()) {
            (map["x"], map["y"]) = (json!(self.classes), json!(self.classes));
            (layout["xaxis"]["type"], layout["yaxis"]["type"]) =
                (json!("category"), json!("category"));
        }
        plot(&format!("{} ({phase})", self.plots.title(name)), options, json!([map]), layout)
    }

    fn media(&self, record: &MediaRecord, dashboard: &mut Dashboard) {
        let MediaRecord { name, phase, step, .. } = record;
        let (options, title) =
            (self.plots.of(name), format!("{} ({phase}, step {step})", self.plots.title(name)));
        let mut window = match &record.media {
            Media::Histogram(histogram) => histogram_window(&title, options, histogram),
            Media::Text(text) => text_window(&title, text),
            Media::Image(image) => {
                let (content, (width, height)) = (json!({"src": image.url()}), image.size());
                // A small image would get a window too small to see.
                let zoom = (256 / width.max(height).max(1)).max(1);
                let opts = json!({"title": title, "width": width * zoom, "height": height * zoom});
                json!({"data": [{"type": "image", "content": content}], "opts": opts})
            }
            _ => return,
        };
        resize(&mut window, options);
        dashboard.show(&format!("media/{phase}/{name}"), window);
    }
}

fn group_window(title: &str, options: &PlotOptions, group: &Group) -> Value {
    let values = Vec::from_iter(group.values().copied());
    match (options.kind, Histogram::of(&values, options.bins())) {
        (Some(PlotKind::Histogram), Some(histogram)) => {
            histogram_window(title, options, &histogram)
        }
        (Some(PlotKind::Bar), _) => {
            let names = Vec::from_iter(group.keys().map(|name| escape(name)));
            let layout = json!({"xaxis": {"type": "category", "automargin": true}});
            plot(title, options, json!([{"type": "bar", "x": names, "y": values}]), layout)
        }
        _ => {
            let lines =
                Vec::from_iter(group.iter().map(|(name, value)| format!("{name} = {value}")));
            let mut window = text_window(title, &lines.join("\n"));
            resize(&mut window, options);
            window
        }
    }
}

fn histogram_window(title: &str, options: &PlotOptions, histogram: &Histogram) -> Value {
    let bars = json!([{"type": "bar", "x": histogram.centers(), "y": histogram.counts}]);
    plot(title, options, bars, json!({"bargap": 0}))
}

fn plot(title: &str, options: &PlotOptions, data: Value, mut layout: Value) -> Value {
    let own = &options.options;
    layout["title"] = escape(title).into();
    layout["margin"] = json!({"l": 60, "r": 60, "t": 60, "b": 60});
    for axis in ["x", "y"] {
        for (option, key) in [("label", "title"), ("type", "type")] {
            if let Some(text) = own.get(&format!("{axis}{option}")).and_then(Value::as_str) {
                layout[format!("{axis}axis")][key] = escape(text).into();
            }
        }
    }
    for (key, value) in own.get("layout").and_then(Value::as_object).into_iter().flatten() {
        layout[key] = value.clone();
    }
    let mut window = json!({"data": data, "layout": layout, "opts": {"title": title}});
    resize(&mut window, options);
    window
}

fn resize(window: &mut Value, options: &PlotOptions) {
    for (side, pixels) in
        ["width", "height"].iter().filter_map(|side| options.options.get_key_value(*side))
    {
        window["opts"][side] = pixels.clone();
    }
}

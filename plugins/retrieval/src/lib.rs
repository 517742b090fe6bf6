//! `[handlers.retrieval]`: how often a query's nearest embeddings include a right one.

mod nearest;

use nearest::{Index, Points, squared_distance};
use orchestrator_plugin::prelude::*;
use serde::Deserialize;
use smart_default::SmartDefault;

#[derive(SmartDefault, Deserialize)]
#[serde(default)]
struct Parameters {
    /// The output that holds the embeddings.
    #[default(OUTPUT.into())]
    output: String,
    #[default(vec![1, 5, 10])]
    k: Vec<usize>,
    #[default(Distance::Euclidean)]
    distance: Distance,
    /// A field that is not 0 for queries, and 0 for the database.
    query: Option<String>,
    /// The field that a positive has in common with its query. Default: `target`.
    label: Option<String>,
    /// Or else: a field of coordinates, and how far from its query a positive may lie.
    position: Option<String>,
    radius: Option<f64>,
    #[default(vec![Phase::Valid, Phase::Test])]
    phases: Vec<Phase>,
    #[default(Index::Auto)]
    index: Index,
    /// Starts the metrics' names, to tell several such handlers apart.
    prefix: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Distance {
    Euclidean,
    Cosine,
}

struct Retrieval(Parameters);

/// What makes a sample a right answer to a query.
enum Truth {
    SameText(Vec<String>),
    /// Labels that are numbers are positions with a radius of 0.
    Within(Points, f64),
}

impl Handler for Retrieval {
    type Parameters = Parameters;

    fn new(parameters: Parameters, setup: &mut Setup) -> Result<Self> {
        let Parameters { k, label, position, radius, .. } = &parameters;
        Invalid::unless(!k.is_empty() && !k.contains(&0), "k", "must list counts of at least 1")?;
        Invalid::unless(position.is_some() || radius.is_none(), "radius", "needs a `position`")?;
        Invalid::unless(position.is_none() || radius.is_some(), "position", "needs a `radius`")?;
        Invalid::unless(
            radius.is_none_or(|radius| radius >= 0.0),
            "radius",
            "must not be negative",
        )?;
        let message = "positives go by `label` or by `position`, not both";
        Invalid::unless(label.is_none() || position.is_none(), "label", message)?;
        let this = Self(parameters);
        let fields = [Some(&*this.0.output), Some(this.truth_field()), this.0.query.as_deref()];
        let fields: Vec<_> = fields.into_iter().flatten().collect();
        for phase in &this.0.phases {
            setup.gather(*phase, &fields);
            for k in &this.0.k {
                setup.declare_metric_in(*phase, &this.metric(*k), Goal::Max);
            }
        }
        Ok(this)
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let ranks = self.ranks(event)?;
        for k in &self.0.k {
            let found = ranks.iter().flatten().filter(|rank| *rank < k).count();
            // With no ranks it is NaN, which never counts as an improvement.
            event.record(&self.metric(*k), found as f64 / ranks.len() as f64);
        }
        Ok(())
    }
}

impl Retrieval {
    fn metric(&self, k: usize) -> String {
        format!("{}recall_at_{k}", self.0.prefix)
    }

    fn truth_field(&self) -> &str {
        self.0.position.as_deref().or(self.0.label.as_deref()).unwrap_or(TARGET)
    }

    /// For each query, how many neighbours come before its first positive, if one is among the most
    /// that are asked for. Empty where that can't be told.
    fn ranks(&self, event: &Event) -> Result<Vec<Option<usize>>> {
        let mut embeddings = points(event, &self.0.output)?;
        if self.0.distance == Distance::Cosine {
            embeddings.scale_to_unit_length();
        }
        let (queries, database): (Vec<_>, Vec<_>) = match &self.0.query {
            None => ((0..embeddings.len()).collect(), (0..embeddings.len()).collect()),
            Some(field) => {
                let flags = points(event, field)?;
                ensure!(flags.width == 1, "`{field}` must be one number for each sample");
                (0..flags.len()).partition(|sample| flags.get(*sample) != [0.0])
            }
        };
        if queries.is_empty() || database.is_empty() {
            tracing::warn!("no recall: {} queries, and {} to find", queries.len(), database.len());
            return Ok(Vec::new());
        }
        if !embeddings.values.iter().all(|value| value.is_finite()) {
            tracing::warn!("no recall: some embeddings aren't finite");
            return Ok(Vec::new());
        }
        let truth = self.truth(event)?;
        let most = self.0.k.iter().copied().max().unwrap_or(1);
        let mut ranks = Vec::new();
        self.0.index.search(&embeddings, &queries, &database, most, |query, neighbours| {
            ranks.push(neighbours.iter().position(|found| truth.holds(query, *found)));
        })?;
        Ok(ranks)
    }

    fn truth(&self, event: &Event) -> Result<Truth> {
        let texts: Option<Vec<_>> =
            event.gathered().map(|block| block.texts(self.truth_field())).collect();
        Ok(match texts.filter(|_| self.0.position.is_none()) {
            Some(texts) => Truth::SameText(texts.concat()),
            None => Truth::Within(points(event, self.truth_field())?, self.0.radius.unwrap_or(0.0)),
        })
    }
}

impl Truth {
    fn holds(&self, query: usize, found: usize) -> bool {
        match self {
            Self::SameText(labels) => labels[query] == labels[found],
            Self::Within(places, radius) => {
                squared_distance(places.get(query), places.get(found)).sqrt() <= *radius
            }
        }
    }
}

fn points(event: &Event, field: &str) -> Result<Points> {
    let mut points = Points { width: 0, values: Vec::new() };
    for block in event.gathered() {
        let numbers = block.numbers(field).with_context(|| format!("`{field}` must be numbers"))?;
        let width = numbers.row(0).len();
        let is_alike = width > 0 && (points.values.is_empty() || width == points.width);
        ensure!(is_alike, "`{field}` must have the same size for every sample");
        points.width = width;
        points.values.extend(numbers.values);
    }
    Ok(points)
}

export!(handler "retrieval" => Retrieval);

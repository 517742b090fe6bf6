//! `[handlers.early_stopping]`: ends the run, or one stage, once a metric has stopped improving.

use orchestrator_plugin_base::{
    Context, Event, EventKind, Goal, Handler, Invalid, Phase, Result, Setup, State, export, tracing,
};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

#[derive(SmartDefault, Deserialize)]
#[serde(default)]
struct Parameters {
    /// Default: the objective.
    metric: Option<String>,
    /// Default: the metric's own direction.
    #[serde(alias = "mode")]
    goal: Option<Goal>,
    /// How many scores in a row may fail to improve.
    #[default(3)]
    patience: u64,
    /// An improvement must be larger than this.
    min_delta: f64,
    /// Freezes this stage instead of ending the run.
    stage: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Streak {
    metric: String,
    best: Option<f64>,
    without_improvement: u64,
}

struct EarlyStopping {
    parameters: Parameters,
    metric: String,
    name_in_phase: String,
    streak: Streak,
}

impl Handler for EarlyStopping {
    type Parameters = Parameters;

    fn new(parameters: Parameters, setup: &mut Setup) -> Result<Self> {
        Invalid::unless(parameters.min_delta >= 0.0, "min_delta", "must not be negative")?;
        if let Some(stage) = &parameters.stage {
            Invalid::unless(
                setup.stages().contains(stage),
                "stage",
                format!("`training.stages` has no `{stage}`"),
            )?;
        }
        let metric = parameters.metric.clone().unwrap_or_else(|| setup.objective().to_owned());
        let (phase, name_in_phase) = setup.follow("metric", &metric, parameters.goal.is_none())?;
        Invalid::unless(
            phase != Phase::Test,
            "metric",
            "must be a train or valid metric: test runs once, at the end",
        )?;
        setup.subscribe(EventKind::PhaseScored).phase(phase);
        Ok(Self { parameters, metric, name_in_phase, streak: Streak::default() })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let Self { parameters, metric, streak, .. } = self;
        // A resumed run may follow another metric, of which the saved best says nothing.
        if streak.metric != *metric {
            *streak = Streak { metric: metric.clone(), ..Streak::default() };
        }
        let goal = parameters
            .goal
            .or(event.goal(metric))
            .with_context(|| format!("`{metric}` needs a `goal`"))?;
        let value = event.metric(&self.name_in_phase).unwrap_or(f64::NAN);
        if goal.improves(value, streak.best, parameters.min_delta) {
            (streak.best, streak.without_improvement) = (Some(value), 0);
            return Ok(());
        }
        streak.without_improvement += 1;
        if streak.without_improvement >= parameters.patience {
            match &parameters.stage {
                Some(stage) => event.freeze(stage),
                None => event.stop_early(),
            }
        }
        if streak.without_improvement == parameters.patience.max(1) && event.is_leader() {
            tracing::info!("{metric} has not improved for {} scores", streak.without_improvement);
        }
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.streak)
    }
}

export!(handler "early_stopping" => EarlyStopping);

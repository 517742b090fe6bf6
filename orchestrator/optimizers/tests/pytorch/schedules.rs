use orchestrator_config::options::scheduler::{Interval, Pacing, SchedulerKind, SchedulerOptions};
use orchestrator_config::schedule::{Plateau, RunLength, Schedule};
use orchestrator_vocabulary::Goal;
use serde::Deserialize;

use crate::{assert_close, cases, parse};

const RUN: RunLength =
    RunLength { steps_per_epoch: 4, total_steps: 24, limited_by_max_steps: false };

#[derive(Deserialize)]
pub struct Case {
    pub kind: SchedulerKind,
    #[serde(default)]
    pacing: Pacing,
    /// The validations that a plateau sees; `None` is NaN.
    #[serde(default)]
    values: Vec<Option<f64>>,
    lr: Vec<f64>,
    momentum: Option<Vec<f64>>,
}

impl Case {
    fn options(&self) -> SchedulerOptions {
        SchedulerOptions { pacing: self.pacing.clone(), kind: Some(self.kind.clone()) }
    }
}

pub fn curve_cases() -> Vec<Case> {
    cases(include_str!("schedules.jsonl"))
}

pub fn plateau_cases() -> Vec<Case> {
    cases(include_str!("plateau.jsonl"))
}

pub fn options(kind: &str, pacing: &str) -> SchedulerOptions {
    SchedulerOptions { pacing: parse(pacing), kind: (!kind.is_empty()).then(|| parse(kind)) }
}

fn rates(options: &SchedulerOptions, base_lr: f64, run: RunLength, steps: u64) -> Vec<f64> {
    let schedule = Schedule::new(options, base_lr, run).unwrap();
    (0..steps).map(|step| schedule.at(step, &Plateau::default()).lr).collect()
}

#[test]
fn every_value_matches_pytorch() {
    for case in curve_cases() {
        let options = case.options();
        assert_close(&rates(&options, 0.1, RUN, 24), &case.lr, 1e-13, &options);
        let schedule = Schedule::new(&options, 0.1, RUN).unwrap();
        let momenta = (0..24).filter_map(|step| schedule.at(step, &Plateau::default()).momentum);
        assert_eq!(options.sets_momentum(), case.momentum.is_some());
        let expected = case.momentum.unwrap_or_default();
        assert_close(&momenta.collect::<Vec<_>>(), &expected, 1e-13, &options);
        assert_eq!(schedule.follows(), None);
    }
}

#[test]
fn plateau_matches_pytorch_when_saved_after_every_validation() {
    for case in plateau_cases() {
        let schedule = Schedule::new(&case.options(), 0.1, RUN).unwrap();
        let mut plateau = Plateau::default();
        let found = case.values.iter().map(|value| {
            schedule.observe(&mut plateau, value.unwrap_or(f64::NAN), Goal::Min);
            let saved = serde_json::to_string(&plateau).unwrap();
            assert_eq!(serde_json::from_str::<Plateau>(&saved).unwrap(), plateau);
            schedule.at(7, &plateau).lr
        });
        assert_close(&found.collect::<Vec<_>>(), &case.lr, 1e-15, &case.kind);
    }
}

#[test]
fn plateau_follows_the_goal_and_applies_to_another_base_rate() {
    let kind = "reduce_on_plateau = { patience = 0, factor = 0.5, metric = 'valid.f1' }";
    let [first, resumed] =
        [1.0, 8.0].map(|lr| Schedule::new(&options(kind, "warmup = 2"), lr, RUN));
    let (first, resumed) = (first.unwrap(), resumed.unwrap());
    assert_eq!(first.follows(), Some(Some("valid.f1")));
    let mut plateau = Plateau::default();
    for value in [0.1, 0.2, f64::INFINITY, 0.3, 0.4] {
        first.observe(&mut plateau, value, Goal::Max);
    }
    assert_eq!([0, 1, 2].map(|step| first.at(step, &plateau).lr), [0.25, 0.5, 0.5]);
    assert_eq!(resumed.at(2, &plateau).lr, 4.0);
}

#[test]
fn options_say_what_their_values_depend_on() {
    for case in curve_cases() {
        let options = case.options();
        let usual = rates(&options, 0.1, RUN, 24);
        assert_eq!(
            options.ignores_base_lr(),
            usual == rates(&options, 0.2, RUN, 24),
            "{options:?}"
        );
        let shorter = rates(&options, 0.1, RunLength { total_steps: 16, ..RUN }, 24);
        assert_eq!(options.follows_run_length(), usual != shorter, "{options:?}");
    }
}

#[test]
fn the_interval_defaults_to_epochs_unless_something_counts_steps() {
    let decay = "exponential = { gamma = 0.5 }";
    for (kind, pacing, max_steps, expected) in [
        (decay, "", false, Interval::Epoch),
        (decay, "", true, Interval::Step),
        (decay, "warmup = 1", false, Interval::Step),
        (decay, "warmup = 1\ninterval = 'epoch'", true, Interval::Epoch),
        ("one_cycle = { max_lr = 1 }", "", false, Interval::Step),
        ("cyclic = { base_lr = 0, max_lr = 1 }", "", false, Interval::Step),
    ] {
        assert_eq!(options(kind, pacing).interval(max_steps), expected, "{kind} {pacing}");
    }
    let limited = RunLength { limited_by_max_steps: true, ..RUN };
    assert_eq!(rates(&options(decay, ""), 1.0, limited, 3), [1.0, 0.5, 0.25]);
}

#[test]
fn a_warm_up_stands_alone_or_ends_within_an_epoch() {
    assert_eq!(rates(&options("", "warmup = 4"), 1.0, RUN, 6), [0.25, 0.5, 0.75, 1.0, 1.0, 1.0]);
    let by_epoch = options("exponential = { gamma = 0.25 }", "warmup = 2\ninterval = 'epoch'");
    assert_eq!(rates(&by_epoch, 1.0, RUN, 6), [0.5, 1.0, 1.0, 1.0, 0.25, 0.25]);
}

#[test]
fn runs_of_any_length_get_usable_values() {
    for case in curve_cases() {
        let options = case.options();
        for total_steps in [0, 1, 2, 3, 10, u64::MAX] {
            let Ok(schedule) = Schedule::new(&options, 0.1, RunLength { total_steps, ..RUN })
            else {
                assert!(total_steps > 24 && !options.follows_run_length());
                continue;
            };
            for step in (0..12).chain([u64::MAX]) {
                let lr = schedule.at(step, &Plateau::default()).lr;
                assert!((0.0..=0.5).contains(&lr), "{lr} at {step} of {total_steps}: {options:?}");
            }
        }
    }
    // The rise lasts exactly one step, and PyTorch divides by zero.
    let cycle = options("one_cycle = { max_lr = 1, pct_start = 0.25 }", "");
    assert_eq!(rates(&cycle, 0.1, RunLength { total_steps: 4, ..RUN }, 1), [1.0]);
}

#[test]
fn a_cycle_shorter_than_the_run_is_refused() {
    let error = Schedule::new(&options("one_cycle = { max_lr = 1, epochs = 5 }", ""), 0.1, RUN);
    assert_eq!(
        error.unwrap_err().to_string(),
        "epochs: the cycle ends after 20 steps, but the run needs 24; leave `epochs` out to fit \
         the cycle to the run"
    );
}

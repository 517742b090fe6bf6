use std::fmt::Debug;

use orchestrator_config::options::optimizer::OptimizerKind;
use orchestrator_config::options::scheduler::SchedulerKind;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::schedules::{curve_cases, options, plateau_cases};
use crate::{optimizers, parse};

fn assert_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    assert_eq!(&parse::<T>(&toml::to_string(value).unwrap()), value);
}

#[test]
fn options_survive_toml() {
    optimizers::all_cases().iter().for_each(|case| assert_round_trip(&case.kind));
    curve_cases().iter().chain(&plateau_cases()).for_each(|case| assert_round_trip(&case.kind));
}

#[test]
fn keys_may_be_lower_case_but_not_unknown() {
    for (upper, lower) in [
        ("cosine_annealing.T_max = 3", "cosine_annealing.t_max = 3"),
        (
            "cosine_annealing_warm_restarts = { T_0 = 3, T_mult = 2 }",
            "cosine_annealing_warm_restarts = { t_0 = 3, t_mult = 2 }",
        ),
    ] {
        assert_eq!(parse::<SchedulerKind>(upper), parse(lower));
    }
    let error = toml::from_str::<OptimizerKind>("adam.momentum = 0.9").unwrap_err();
    assert!(error.message().contains("unknown field `momentum`"), "{error}");
}

/// `"sgd.lr = -1"` is expected to blame `lr`.
fn blamed_key(text: &str) -> &str {
    text.split(['.', ' ']).nth(1).unwrap()
}

#[test]
fn a_bad_optimizer_argument_is_named() {
    for text in [
        "sgd.lr = -1",
        "sgd.lr = nan",
        "sgd.momentum = -0.1",
        "sgd.weight_decay = inf",
        "sgd.nesterov = true",
        "sgd.nesterov = true\nsgd.momentum = 0.9\nsgd.dampening = 0.1",
        "adam.betas = [1, 0.9]",
        "adamw.betas = [0.9, -0.1]",
        "adamax.eps = -1",
        "radam.weight_decay = -1",
        "nadam.momentum_decay = -1",
        "rmsprop.alpha = -1",
        "rmsprop.momentum = -1",
        "adagrad.lr_decay = -1",
        "adagrad.initial_accumulator_value = -1",
        "adadelta.rho = 1.1",
        "asgd.lambd = -1",
        "asgd.alpha = -1",
        "rprop.etas = [0.5, 1]",
        "rprop.step_sizes = [2, 1]",
    ] {
        assert_eq!(parse::<OptimizerKind>(text).validate().unwrap_err().key, blamed_key(text));
    }
}

#[test]
fn a_bad_scheduler_argument_is_named() {
    for text in [
        "step.step_size = 0",
        "exponential.gamma = -1",
        "linear.start_factor = 0",
        "linear.end_factor = 1.5",
        "constant.factor = 2",
        "polynomial.total_iters = 0",
        "cosine_annealing.T_max = 0",
        "cosine_annealing_warm_restarts.T_0 = 0",
        "cosine_annealing_warm_restarts.T_mult = 0",
        "cyclic.step_size_up = 0\ncyclic.base_lr = 0\ncyclic.max_lr = 1",
        "one_cycle.max_lr = nan",
        "one_cycle.pct_start = 30\none_cycle.max_lr = 1",
        "one_cycle.div_factor = 0\none_cycle.max_lr = 1",
        "one_cycle.steps_per_epoch = 9\none_cycle.max_lr = 1",
        "reduce_on_plateau.factor = 1",
    ] {
        assert_eq!(options(text, "").validate(true).unwrap_err().key, blamed_key(text));
    }
    assert!(options("", "").validate(true).is_err());
    let cycle = options("one_cycle.max_lr = 1", "");
    assert_eq!(cycle.validate(false).unwrap_err().key, "cycle_momentum");
    options("one_cycle = { max_lr = 1, cycle_momentum = false }", "").validate(false).unwrap();
}

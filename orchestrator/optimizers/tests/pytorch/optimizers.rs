use std::collections::BTreeMap;
use std::ops::Range;

use orchestrator_config::options::optimizer::OptimizerKind;
use orchestrator_optimizers::Optimizer;
use orchestrator_torch_ext::to_bytes;
use serde::Deserialize;
use tch::{Device, Kind, Tensor};

use crate::{assert_close, cases, parse};

#[derive(Debug, Deserialize)]
pub struct Case {
    pub kind: OptimizerKind,
    scheduled: bool,
    /// The parameters' fingerprint after each step.
    path: Vec<f64>,
    state: BTreeMap<String, f64>,
}

pub fn all_cases() -> Vec<Case> {
    cases(include_str!("optimizers.jsonl"))
}

fn wave(shape: &[i64], phase: f64) -> Tensor {
    let places = Tensor::arange(shape.iter().product::<i64>(), (Kind::Double, Device::Cpu));
    (places * 0.7 + phase).sin().reshape(shape)
}

fn fingerprint(tensor: &Tensor) -> f64 {
    (tensor * (wave(&tensor.size(), 1.0) + 2.0)).mean(None).double_value(&[])
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_kind(Kind::Double).reshape([-1]).try_into().unwrap()
}

/// Gives the same values other strides.
type Arrange = fn(Tensor) -> Tensor;

fn contiguous(tensor: Tensor) -> Tensor {
    tensor
}

fn channels_last(tensor: Tensor) -> Tensor {
    match tensor.dim() {
        4 => tensor.permute([0, 2, 3, 1]).contiguous().permute([0, 3, 1, 2]),
        _ => tensor,
    }
}

fn with_gaps(tensor: Tensor) -> Tensor {
    Tensor::stack(&[&tensor, &tensor], -1).select(-1, 1)
}

/// The same run as the script's.
struct Run<'a> {
    case: &'a Case,
    parameters: Vec<(String, Tensor)>,
    optimizer: Optimizer,
}

impl<'a> Run<'a> {
    fn new(case: &'a Case, kind: Kind, arrange: Arrange) -> Self {
        let shapes: [(_, &[_]); 3] = [("weight", &[2, 3, 2, 3]), ("twin", &[3]), ("late", &[5])];
        let parameters = Vec::from(shapes.map(|(name, shape)| {
            let tensor = arrange(wave(shape, 0.5).to_kind(kind));
            (name.to_owned(), tensor.detach().set_requires_grad(true))
        }));
        let build = if case.scheduled { Optimizer::new } else { Optimizer::with_fixed_momentum };
        Self { case, optimizer: build(&case.kind, &parameters).unwrap(), parameters }
    }

    /// The parameters' fingerprint after each step.
    fn steps(&mut self, steps: Range<u32>, arrange: Arrange) -> Vec<f64> {
        steps.map(|step| self.step(step, arrange)).collect()
    }

    fn step(&mut self, step: u32, arrange: Arrange) -> f64 {
        let (kind, time) = (&self.case.kind, f64::from(step));
        let gradient = |(name, tensor): &(String, Tensor)| {
            let skipped = name == "late" && (step < 4 || step % 5 == 2);
            let gradient = wave(&tensor.size(), 0.9 * time + 0.2).to_kind(tensor.kind());
            (!skipped).then(|| arrange(gradient))
        };
        let gradients: Vec<_> = self.parameters.iter().map(gradient).collect();
        let (lr, momentum) = match self.case.scheduled {
            true => (0.02 + 0.003 * time, kind.has_momentum().then_some(0.95 - 0.01 * time)),
            false => (kind.lr(), None),
        };
        self.optimizer.step(&gradients, lr, momentum).unwrap();
        self.parameters.iter().map(|(_, tensor)| fingerprint(tensor)).sum()
    }

    fn everything(&self) -> Vec<Tensor> {
        let state = self.optimizer.state();
        self.parameters.iter().chain(&state).map(|(_, tensor)| tensor.detach()).collect()
    }
}

fn bits(tensors: &[Tensor]) -> Vec<Vec<u8>> {
    tensors.iter().map(|tensor| to_bytes(tensor).unwrap()).collect()
}

#[test]
fn twenty_steps_and_the_state_match_pytorch_in_any_layout() {
    let layouts: [(Arrange, Arrange); 5] = [
        (contiguous, contiguous),
        (channels_last, channels_last),
        (channels_last, contiguous),
        (contiguous, with_gaps),
        (with_gaps, channels_last),
    ];
    for case in &all_cases() {
        for (parameters, gradients) in layouts {
            let mut run = Run::new(case, Kind::Double, parameters);
            assert_close(&run.steps(0..20, gradients), &case.path, 1e-11, &case.kind);
            let state: BTreeMap<_, _> = run.optimizer.state().into_iter().collect();
            for (key, expected) in &case.state {
                assert_close(&[fingerprint(&state[key])], &[*expected], 1e-10, &(key, &case.kind));
            }
        }
    }
}

#[test]
fn single_precision_stays_within_rounding_of_pytorch() {
    for case in &all_cases() {
        let path = Run::new(case, Kind::Float, channels_last).steps(0..20, channels_last);
        assert_close(&path, &case.path, 1e-5, &case.kind);
    }
}

#[test]
fn a_copy_of_the_state_continues_bit_for_bit() {
    for case in &all_cases() {
        let mut unbroken = Run::new(case, Kind::Float, channels_last);
        // Taken before any step, so that state which moved elsewhere would be missed.
        let live = unbroken.everything();
        let mut saves = Vec::new();
        for (from, to) in [(0, 0), (0, 1), (1, 4), (4, 11)] {
            unbroken.steps(from..to, channels_last);
            saves.push((to, live.iter().map(|t| t.contiguous().copy()).collect::<Vec<_>>()));
        }
        unbroken.steps(11..20, channels_last);

        for (stop, saved) in saves {
            // One that has already run elsewhere, as after a roll-back.
            let mut resumed = Run::new(case, Kind::Float, channels_last);
            resumed.steps(13..15, channels_last);
            for (mut tensor, saved) in resumed.everything().into_iter().zip(saved) {
                tensor.copy_(&saved);
            }
            resumed.steps(stop..20, channels_last);
            assert_eq!(bits(&resumed.everything()), bits(&live), "{:?} from {stop}", case.kind);
        }
    }
}

#[test]
fn one_optimizer_updates_every_floating_type_alike() {
    // Longer than any vector register, and not a multiple of one.
    let shape = [75];
    for case in &all_cases() {
        let parameters = [Kind::Double, Kind::Float, Kind::Half, Kind::BFloat16]
            .map(|kind| (format!("{kind:?}"), Tensor::zeros(shape, (kind, Device::Cpu))));
        let mut optimizer = Optimizer::new(&case.kind, &parameters).unwrap();
        for _ in 0..3 {
            let gradient = || wave(&shape, 0.0) + 2.0;
            let gradients = parameters.each_ref().map(|(_, p)| Some(gradient().to_kind(p.kind())));
            optimizer.step(&gradients, 0.25, None).unwrap();
        }
        let exact = &parameters[0].1;
        let moved = exact.abs().max().double_value(&[]);
        assert!(moved > 0.0);
        for (name, tensor) in &parameters[1..] {
            assert_close(&values(tensor), &values(exact), 0.05 * moved, &(name, &case.kind));
        }
    }
}

#[test]
fn unusable_arguments_are_named_and_change_nothing() {
    let case = &all_cases()[0];
    let mut run = Run::new(case, Kind::Float, contiguous);
    let before = bits(&run.everything());
    let gradients = || [Some(wave(&[2, 3, 2, 3], 0.0)), None, Some(wave(&[1], 0.0))];
    let mut error = |gradients: &[_], lr, momentum| {
        run.optimizer.step(gradients, lr, momentum).unwrap_err().to_string()
    };
    assert_eq!(error(&gradients(), 0.1, None), "`late` has shape [5], but its gradient has [1]");
    assert_eq!(error(&gradients()[..1], 0.1, None), "expected 3 gradients, but got 1");
    assert!(error(&gradients(), f64::NAN, None).contains("learning rate"));
    assert!(error(&gradients(), 0.1, Some(0.9)).contains("no momentum"));
    run.optimizer.step(&[None, None, None], 0.1, None).unwrap();
    assert_eq!(bits(&run.everything()), before);

    let error = Optimizer::new(&case.kind, &[("count".into(), 1i64.into())]).err().unwrap();
    assert_eq!(error.to_string(), "parameter `count` holds Int64, which can't be optimized");
}

#[test]
fn plain_sgd_keeps_a_buffer_only_for_a_schedule() {
    let (kind, parameters) = (parse("sgd = {}"), [("w".to_owned(), wave(&[2], 0.0))]);
    let keys = |optimizer: Optimizer| {
        let state = std::thread::spawn(move || optimizer.state()).join().unwrap();
        state.into_iter().map(|(key, _)| key).collect::<Vec<_>>()
    };
    assert_eq!(keys(Optimizer::new(&kind, &parameters).unwrap()), ["w.step", "w.momentum_buffer"]);
    assert_eq!(keys(Optimizer::with_fixed_momentum(&kind, &parameters).unwrap()), ["w.step"]);
}

//! An output and its target, and the ways in which their shapes may correspond.

use std::cell::RefCell;

use orchestrator_vocabulary::loss::Numbers;
use tch::kind::Element;
use tch::{Device, Kind, Tensor};

use crate::ShapeError;
use crate::deferred::{Check, Deferred, Rest, download};
use crate::error::{Fit, Misfit, describe_pair, require};

/// Stands for `ignore_index` among class numbers that were read.
pub(crate) const IGNORED: i64 = -1;

/// A class number that every loss and metric passes over, whatever its own `ignore_index`.
#[doc(hidden)]
pub const NO_CLASS: i64 = i64::MIN;

pub(crate) struct Pair<'a> {
    /// `f32` or `f64`, with at least two dimensions.
    pub output: Tensor,
    pub kind: Kind,
    pub shape: Vec<i64>,
    /// The dimension of the output that holds the classes; never 0.
    pub axis: usize,
    /// As it was given.
    pub target: &'a Tensor,
    target_shape: Vec<i64>,
    given_output: &'a Tensor,
    /// The GPUs that the caller will wait for, before it finishes what is deferred.
    pub awaited: &'a [Device],
    checks: RefCell<Vec<Check>>,
}

impl<'a> Pair<'a> {
    pub fn new(
        given_output: &'a Tensor,
        target: &'a Tensor,
        class_dim: i64,
        awaited: &'a [Device],
    ) -> Fit<Self> {
        let output = given_output;
        require!(output.defined() && target.defined(), "expected two tensors");
        let (mut shape, target_shape) = (output.size(), target.size());
        require!(
            !shape.is_empty() && shape.first() == target_shape.first(),
            "expected one row per sample in both"
        );
        require!(!shape[1..].contains(&0), "expected at least one value per sample");
        let complex = [Kind::ComplexHalf, Kind::ComplexFloat, Kind::ComplexDouble];
        require!(!complex.contains(&target.f_kind()?), "expected a target of real numbers");
        let (mut output, kind) = match output.f_kind()? {
            kind @ (Kind::Float | Kind::Double) => (output.shallow_clone(), kind),
            Kind::Half | Kind::BFloat16 => (output.to_kind(Kind::Float), Kind::Float),
            _ => return Err(Misfit("expected an output of floating-point numbers".into())),
        };
        if shape.len() == 1 {
            output = output.unsqueeze(1);
            shape.push(1);
        }
        let rank = shape.len() as i64;
        let axis = if class_dim < 0 { class_dim + rank } else { class_dim };
        require!(
            (1..rank).contains(&axis),
            "`class_dim` is {class_dim}; expected one of the output's dimensions after the first"
        );
        let (axis, checks) = (axis as usize, RefCell::default());
        Ok(Self { output, kind, shape, axis, target, target_shape, given_output, awaited, checks })
    }

    /// Only a deferred part may read it.
    pub fn download(&self, tensor: &Tensor) -> Tensor {
        download(tensor, self.awaited)
    }

    pub fn defer<T>(self, rest: Rest<T>) -> Deferred<T> {
        Deferred { checks: self.checks.into_inner(), rest }
    }

    /// Refuses `values` if any is marked as `wrong`: at once, or else when the GPU is waited for.
    pub fn forbid(
        &self,
        values: &Tensor,
        wrong: &Tensor,
        reason: impl FnOnce(f32) -> String + 'static,
    ) -> Fit<()> {
        if !self.awaited.contains(&values.device()) || values.numel() == 0 {
            let first = || values.masked_select(wrong).double_value(&[0]) as f32;
            require!(wrong.any().int64_value(&[]) == 0, "{}", reason(first()));
            return Ok(());
        }
        let (any, first) = wrong.flatten(0, -1).max_dim(0, true);
        let found = self.download(&Tensor::cat(&[any, values.detach().take(&first)], 0));
        let subject = describe_pair(self.given_output, self.target);
        let error = Box::new(|value| ShapeError::new(subject, Misfit(reason(value))));
        self.checks.borrow_mut().push(Check { found, error });
        Ok(())
    }

    /// NaN passes: it is for the caller's check of finiteness to report.
    pub fn require_probabilities(&self, values: &Tensor, what: &'static str) -> Fit<()> {
        let outside = values.lt(0).logical_or(&values.gt(1));
        self.forbid(values, &outside, move |found| {
            format!("expected {what} from 0 to 1, found {found}")
        })
    }

    pub fn samples(&self) -> i64 {
        self.shape[0]
    }

    pub fn classes(&self) -> i64 {
        self.shape[self.axis]
    }

    /// A sample's dimensions other than the classes: tokens, pixels or voxels.
    pub fn extent(&self) -> impl Iterator<Item = i64> {
        self.shape[1..self.axis].iter().chain(&self.shape[self.axis + 1..]).copied()
    }

    pub fn positions(&self) -> i64 {
        self.extent().product()
    }

    /// Dimensions of size 1 don't count: dropping them moves no value and broadcasts nothing.
    fn target_spans(&self, sizes: impl Iterator<Item = i64>) -> bool {
        let target = self.target_shape[1..].iter().copied();
        target.filter(|&size| size != 1).eq(sizes.filter(|&size| size != 1))
    }

    /// Whether the target has a value for each of the output's.
    pub fn is_elementwise(&self) -> bool {
        self.target_spans(self.shape[1..].iter().copied())
    }

    /// Whether the target has one value for each position.
    pub fn has_class_numbers(&self) -> bool {
        self.target_spans(self.extent())
    }

    /// The target with the output's shape, type and device.
    pub fn elementwise_target(&self) -> Fit<Tensor> {
        self.elementwise_target_as(self.kind)
    }

    pub fn elementwise_target_as(&self, kind: Kind) -> Fit<Tensor> {
        require!(self.is_elementwise(), "expected a target of the output's shape");
        Ok(self.beside_output(&self.target.reshape(&self.shape)).to_kind(kind))
    }

    /// As [`Self::elementwise_target`], and from 0 to 1.
    pub fn probability_target(&self) -> Fit<Tensor> {
        let target = self.elementwise_target()?;
        self.require_probabilities(&target, "targets")?;
        Ok(target)
    }

    /// A tensor of the output's shape as `[samples × positions, classes]`.
    pub fn rows(&self, tensor: &Tensor) -> Tensor {
        if self.shape.len() == 2 {
            return tensor.shallow_clone();
        }
        let rows = self.samples() * self.positions();
        tensor.movedim(self.axis as i64, -1).reshape([rows, self.classes()])
    }

    /// The target's class numbers, one per position, with [`IGNORED`] for `ignore_index`.
    ///
    /// They are checked on the host because on CUDA a bad index ends the process's use of the GPU.
    pub fn class_numbers(&self, ignore_index: Option<i64>) -> Fit<Vec<i64>> {
        let classes = self.classes();
        require!(
            self.has_class_numbers(),
            "expected a target of class numbers with shape {:?}, for {classes} classes along \
             dimension {} (`class_dim`)",
            std::iter::once(self.samples()).chain(self.extent()).collect::<Vec<_>>(),
            self.axis
        );
        let mut numbers = whole_numbers(self.target, "class numbers")?;
        for number in &mut numbers {
            if Some(*number) == ignore_index || *number == NO_CLASS {
                *number = IGNORED;
                continue;
            }
            require!(
                (0..classes).contains(number),
                "the target holds class {number}; expected 0 to {}, as the output has {classes} \
                 along dimension {}{}",
                classes - 1,
                self.axis,
                if *number < 0 { " (is it meant to be the `ignore_index`?)" } else { "" }
            );
        }
        Ok(numbers)
    }

    /// Numbers from the host, with the output's type and device.
    pub fn constant(&self, numbers: &[f64]) -> Tensor {
        self.beside_output(&self.on_host(numbers))
    }

    /// With the output's type.
    pub fn on_host(&self, numbers: &[f64]) -> Tensor {
        match self.kind {
            Kind::Double => Tensor::from_slice(numbers),
            _ => Tensor::from_slice(&Vec::from_iter(numbers.iter().map(|number| *number as f32))),
        }
    }

    /// On the output's device. A plain `to_device` would wait for the GPU to finish the forward pass.
    pub fn beside_output(&self, tensor: &Tensor) -> Tensor {
        match self.output.device() {
            device if device == tensor.device() => tensor.shallow_clone(),
            // So would a large copy from memory that isn't pinned.
            gpu @ Device::Cuda(_) if !tensor.device().is_cuda() && !tensor.requires_grad() => {
                let pinned = tensor.contiguous().internal_pin_memory(gpu);
                pinned.to_device_(gpu, tensor.kind(), true, false)
            }
            device => tensor.to_device(device),
        }
    }

    /// An option with a number for each of `count` classes, or a single one, as `[count]` or `[1]`.
    pub fn per_class(&self, key: &str, numbers: &Numbers, count: i64) -> Fit<Tensor> {
        let given = numbers.as_slice().len() as i64;
        require!(given == count || given == 1, "`{key}` has {given} numbers; expected {count}");
        Ok(self.constant(numbers.as_slice()))
    }
}

/// A tensor's values on the host, in row-major order.
pub(crate) fn to_vec<T: Element + Copy>(tensor: &Tensor) -> Fit<Vec<T>> {
    let count = tensor.numel();
    let mut values = vec![T::ZERO; count];
    if tensor.f_kind()? == T::KIND {
        tensor.f_copy_data(&mut values, count)?;
    } else {
        tensor.f_to_kind(T::KIND)?.f_copy_data(&mut values, count)?;
    }
    Ok(values)
}

/// Masks and labels are often stored as floats, which is fine as long as nothing is rounded.
pub(crate) fn whole_numbers(tensor: &Tensor, expected: &str) -> Fit<Vec<i64>> {
    if !matches!(tensor.f_kind()?, Kind::Half | Kind::BFloat16 | Kind::Float | Kind::Double) {
        return to_vec(tensor);
    }
    let whole = |value: f64| {
        require!(value.fract() == 0.0, "the target holds {}; expected {expected}", value as f32);
        Ok(value as i64)
    };
    to_vec(tensor)?.into_iter().map(whole).collect()
}

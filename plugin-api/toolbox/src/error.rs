//! Why a loss or a metric can't be computed.

use orchestrator_vocabulary::Invalid;
use tch::{TchError, Tensor};

/// An output and a target that a loss or metric can't compare. It names both shapes, and what
/// was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{subject}: {reason}")]
pub struct ShapeError {
    subject: String,
    reason: String,
}

impl ShapeError {
    pub(crate) fn new(subject: impl Into<String>, Misfit(reason): Misfit) -> Self {
        Self { subject: subject.into(), reason }
    }

    pub(crate) fn between(output: &Tensor, target: &Tensor, misfit: Misfit) -> Self {
        Self::new(describe_pair(output, target), misfit)
    }
}

pub(crate) fn describe_pair(output: &Tensor, target: &Tensor) -> String {
    format!("output {} against target {}", describe(output), describe(target))
}

pub(crate) fn describe(tensor: &Tensor) -> String {
    match tensor.defined().then(|| tensor.f_kind()) {
        Some(Ok(kind)) => format!("{:?} ({})", tensor.size(), format!("{kind:?}").to_lowercase()),
        _ => "(undefined)".into(),
    }
}

/// The reason alone. The shapes are added on the way out, so that no check can forget them.
#[derive(Debug)]
pub(crate) struct Misfit(pub String);

pub(crate) type Fit<T> = Result<T, Misfit>;

impl From<Invalid> for Misfit {
    fn from(invalid: Invalid) -> Self {
        Self(invalid.to_string())
    }
}

impl From<TchError> for Misfit {
    fn from(error: TchError) -> Self {
        // The lines after the first are libtorch's C++ stack.
        Self(error.to_string().lines().next().unwrap_or_default().into())
    }
}

/// Returns a [`Misfit`] unless the condition holds. The message is formatted only then.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::error::Misfit(format!($($message)+)));
        }
    };
}
pub(crate) use require;

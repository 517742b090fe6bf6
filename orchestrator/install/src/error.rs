//! Why a command's work can't start.

use std::fmt;

use orchestrator_config::experiment::Refusal;
use orchestrator_store::result::{RunResult, Status};
use orchestrator_vocabulary::{Failure, FailureKind};

pub enum StartError {
    /// What was asked for is invalid.
    Refused(Box<Refusal>),
    /// By a signal, or the loss of a node.
    Failed(Box<Failure>),
}

impl StartError {
    pub fn refused(message: impl Into<String>) -> Self {
        Refusal::new(message).into()
    }

    pub fn because(error: impl std::error::Error) -> Self {
        Refusal::because(error).into()
    }

    pub fn result(&self) -> RunResult {
        match self {
            Self::Refused(refusal) => RunResult::invalid(refusal.kind, &refusal.message),
            Self::Failed(failure) => {
                let mut result = RunResult::new(match failure.kind {
                    FailureKind::Interrupt => Status::Interrupted,
                    _ => Status::Failed,
                });
                result.failure = Some((**failure).clone());
                result
            }
        }
    }
}

impl From<Refusal> for StartError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl From<Failure> for StartError {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused(refusal) => &refusal.message,
            Self::Failed(failure) => &failure.message,
        })
    }
}

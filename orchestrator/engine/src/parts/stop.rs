//! Why the loop ends before its time.

use std::io;

use orchestrator_data::DataError;
use orchestrator_loader::Fault;
use orchestrator_protocol::message::Cause;
use orchestrator_vocabulary::{FailureKind, Invalid};

pub type Result<T, E = Stop> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Stop {
    Failed(Box<Cause>),
    /// A signal asked for it.
    Interrupted,
    /// Another rank failed, and is the one to say why.
    FailedElsewhere,
}

impl Stop {
    pub fn error(message: impl ToString) -> Self {
        Cause::new(FailureKind::Error, Fault::without_cpp_stack(&message.to_string())).into()
    }

    /// Blames a key of the experiment.
    pub fn invalid(key: impl Into<String>, message: impl Into<String>) -> Self {
        Invalid::new(key, message).into()
    }
}

impl From<Cause> for Stop {
    fn from(cause: Cause) -> Self {
        Self::Failed(Box::new(cause))
    }
}

impl From<Box<Fault>> for Stop {
    fn from(fault: Box<Fault>) -> Self {
        Cause::from(fault).into()
    }
}

impl From<Invalid> for Stop {
    fn from(invalid: Invalid) -> Self {
        Cause::from(invalid).into()
    }
}

impl From<DataError> for Stop {
    fn from(error: DataError) -> Self {
        let key = ["data".to_owned()].into_iter().chain(error.split).chain(error.key);
        Self::invalid(key.collect::<Vec<_>>().join("."), error.message)
    }
}

macro_rules! plain_errors {
    ($($error:ty),+) => {$(
        impl From<$error> for Stop {
            fn from(error: $error) -> Self {
                Self::error(error)
            }
        }
    )+};
}

plain_errors!(
    String,
    io::Error,
    serde_json::Error,
    postcard::Error,
    tch::TchError,
    orchestrator_torch_ext::Error
);

//! libtorch's failures, as messages for people.

/// Why an operation failed, without the C++ backtrace.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Keeps what comes before the backtrace, which libtorch appends to its messages.
    pub fn new(message: impl AsRef<str>) -> Self {
        let message = message.as_ref();
        let cause = message.split_once("\nException raised from ").map_or(message, |cut| cut.0);
        Self(cause.trim_end().to_owned())
    }
}

impl From<tch::TchError> for Error {
    fn from(error: tch::TchError) -> Self {
        match error {
            tch::TchError::Torch(message) => Self::new(message),
            other => Self::new(other.to_string()),
        }
    }
}

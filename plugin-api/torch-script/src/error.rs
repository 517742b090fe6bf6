//! libtorch's failures, as messages for people.

/// Why loading or calling a module failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// The interpreter tells the cause last, after two tracebacks. This puts it first, and keeps
    /// only the traceback of the Python source where there is one.
    pub(crate) fn new(message: &str) -> Self {
        let message = message.split("\nException raised from ").next().unwrap_or(message).trim();
        let Some((traces, rest)) = message.rsplit_once("<--- HERE\n") else {
            return Self(message.into());
        };
        let is_cause = |line: &&str| !line.starts_with(char::is_whitespace) && line.contains(": ");
        let cause: Vec<_> = rest.lines().skip_while(|line| !is_cause(line)).collect();
        match traces.rfind("Traceback of TorchScript") {
            Some(start) if !cause.is_empty() => {
                Self(format!("{}\n{}<--- HERE", cause.join("\n"), &traces[start..]))
            }
            _ => Self(message.into()),
        }
    }
}

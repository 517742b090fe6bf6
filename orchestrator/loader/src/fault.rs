use std::any::Any;
use std::fmt;

use orchestrator_protocol::message::Cause;
use orchestrator_vocabulary::FailureKind;

/// An error or panic in a plugin.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fault {
    /// Such as "handler `early_stopping`".
    pub plugin: String,
    pub hook: String,
    pub panicked: bool,
    pub message: String,
    /// The parameter at fault, if one is.
    pub key: Option<String>,
    pub backtrace: String,
}

impl Fault {
    pub fn panic_message(payload: &(dyn Any + Send)) -> String {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        Self::without_cpp_stack(
            text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic"),
        )
    }

    /// What libtorch said of a tensor that it couldn't allocate, if that is the fault.
    pub(crate) fn shortage(&self) -> Option<&str> {
        let starts = ["you tried to allocate", "CUDA out of memory", "Storage size calculation"];
        let said = &self.message[starts.iter().find_map(|start| self.message.find(start))?..];
        said.split(" (at ").next()?.split(". Error code").next()
    }

    /// Cuts libtorch's C++ stack, which tch quotes whole, out of a message.
    pub fn without_cpp_stack(message: &str) -> String {
        let starts = ["Exception raised from ", "frame #0: "];
        let Some((said, stack)) = starts.iter().find_map(|start| message.split_once(start)) else {
            return message.to_owned();
        };
        let said = said.trim_end().trim_end_matches("\\n");
        let said = match said.split_once("Torch(\"") {
            Some((_, quoted)) => {
                format!("libtorch: {}", quoted.replace("\\\"", "\"").replace("\\n", "\n"))
            }
            None => said.to_owned(),
        };
        match stack.rfind(" (at ") {
            Some(place) => said + &stack[place..],
            None => said,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.panicked { "panicked" } else { "failed" };
        write!(f, "{} {verb} in {}: ", self.plugin, self.hook)?;
        if let Some(key) = &self.key {
            write!(f, "{key}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

impl From<Box<Fault>> for Cause {
    fn from(fault: Box<Fault>) -> Self {
        let kind = if fault.panicked { FailureKind::Panic } else { FailureKind::Error };
        Self { backtrace: fault.backtrace.clone(), ..Self::new(kind, fault.to_string()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_libtorch_panic_keeps_its_message_and_place() {
        let panic = r#"called `Result::unwrap()` on an `Err` value: Torch("bad \"shape\"\nException raised from meta at a.cpp:1 (most recent call first):\nframe #0: x\n") (at src/lib.rs:3:4)"#;
        assert_eq!(Fault::without_cpp_stack(panic), "libtorch: bad \"shape\" (at src/lib.rs:3:4)");
        let enforced = r#"Torch("can't allocate\nframe #0: x\n") (at src/lib.rs:3:4)"#;
        assert_eq!(
            Fault::without_cpp_stack(enforced),
            "libtorch: can't allocate (at src/lib.rs:3:4)"
        );
        assert_eq!(Fault::without_cpp_stack("plain"), "plain");
    }
}

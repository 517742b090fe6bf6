//! What can happen in a simulated run.

use orchestrator_os::Ending;
use orchestrator_protocol::message::{FromChild, ToChild};
use orchestrator_vocabulary::FailureKind;

use crate::attempt::{Input, Reading, Who};

pub enum Event {
    Tick(u32),
    /// It happens only if that attempt is still the last that was started.
    Within(u64, Happening),
    /// These three with the node, and which of its links.
    AtHead(u32, u32, Up),
    AtNode(u32, u32, Down),
    /// The relay's loop goes round once more after the last exit, however long that takes.
    RelayReturns(u32, u32),
}

pub enum Happening {
    Step,
    Loaded(Who),
    Receives(Who, ToChild),
    /// It reaches its own node's supervisor.
    Reports(Who, Report),
    Saves(Who),
    Exits(Who),
    Fault(Fault, u32),
    SecondCtrlC,
}

/// Each strikes a rank, or that rank's node.
#[derive(Clone, Copy)]
pub enum Fault {
    Segfault,
    Panic,
    Hang,
    Suspend,
    SignalWorker,
    SignalNode,
    CtrlCTwice,
    FullDisk,
    KillNode,
    CutLink,
    KillObserver,
}

pub enum Report {
    Message(FromChild),
    Exited(Ending),
}

pub enum Up {
    Status(Vec<(u32, Reading)>),
    Report(Who, Report),
    Signalled,
    Prepared,
    Refused,
    Given,
    Lost(FailureKind),
}

pub enum Down {
    Order(u64, u32, Option<ToChild>),
    Request(Request),
    Lost,
}

#[derive(PartialEq)]
pub enum Request {
    Prepare,
    Start,
    Give,
}

impl Report {
    pub fn from(self, who: Who) -> Input {
        match self {
            Self::Message(message) => Input::Message(who, message),
            Self::Exited(ending) => Input::Exited(who, ending, None),
        }
    }
}

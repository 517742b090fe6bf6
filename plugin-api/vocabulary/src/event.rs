//! The names of what happens in a run.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An enum whose variants have a fixed number, for the ABI, and a fixed name, for files.
macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $code:literal $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant = $code,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|each| each.name() == name)
            }

            #[doc(hidden)]
            pub fn from_code(code: u32) -> Option<Self> {
                Self::ALL.iter().copied().find(|each| *each as u32 == code)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

numbered! {
    /// A plugin takes a phase that only a later orchestrator knows for `Test`.
    #[non_exhaustive]
    Phase {
        Train = 1 "train",
        Valid = 2 "valid",
        Test = 3 "test",
    }
}

impl Phase {
    /// Splits `valid.loss` into its phase and metric.
    pub fn of_metric(dotted: &str) -> Option<(Self, &str)> {
        let (phase, name) = dotted.split_once('.')?;
        Some((Self::from_name(phase)?, name))
    }
}

numbered! {
    /// `docs/events.md` gives their order and what each can read.
    #[non_exhaustive]
    EventKind {
        RunStart = 1 "run_start",
        EpochStart = 2 "epoch_start",
        PhaseStart = 3 "phase_start",
        BatchStart = 4 "batch_start",
        /// In training, after that batch's backward pass.
        BatchEnd = 5 "batch_end",
        /// A stage's gradients are reduced and finite, and not yet clipped.
        GradientsReady = 6 "gradients_ready",
        StepEnd = 7 "step_end",
        /// On rank 0 only: the phase's per-sample rows that were asked for are in one place.
        OutputsGathered = 8 "outputs_gathered",
        PhaseEnd = 9 "phase_end",
        /// The phase's metrics are final, those recorded at `PhaseEnd` included.
        PhaseScored = 10 "phase_scored",
        EpochEnd = 11 "epoch_end",
        CheckpointSaved = 12 "checkpoint_saved",
        Exception = 13 "exception",
        RunEnd = 14 "run_end",
        /// For background handlers only: a plugin recorded a histogram, an image or a text.
        MediaRecorded = 15 "media_recorded",
    }
}

numbered! {
    /// A kind that only a later orchestrator knows is read as `Error`.
    #[non_exhaustive]
    FailureKind {
        Error = 1 "error",
        Panic = 2 "panic",
        Signal = 3 "signal",
        Stall = 4 "stall",
        NonFinite = 5 "non_finite",
        Interrupt = 6 "interrupt",
    }
}

/// A sample's id: the text that the data gives it, or else its row number from 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum SampleId {
    Row(u64),
    Name(String),
}

impl fmt::Display for SampleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row(row) => row.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// The first cause of a run's end, without its echoes in other ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Failure {
    #[serde(deserialize_with = "crate::later::failure_kind")]
    pub kind: FailureKind,
    pub message: String,
    pub rank: Option<u32>,
    pub signal: Option<i32>,
    /// The step in progress; outside a step, the last one completed.
    pub step: Option<u64>,
    #[serde(default, deserialize_with = "crate::later::any_phase")]
    pub phase: Option<Phase>,
    /// What that rank was working on.
    pub sample_ids: Vec<SampleId>,
    /// The step of the checkpoint that `resume` will start from.
    pub saved_step: Option<u64>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: crate::abridged(&message.into()),
            rank: None,
            signal: None,
            step: None,
            phase: None,
            sample_ids: Vec::new(),
            saved_step: None,
        }
    }
}

//! What a plugin is to the run.

/// Its `work` gets `FIELD`s, and puts `OUTPUT`s and `LOSS`es. It may subscribe to events.
pub const MODEL: u32 = 1;
/// Runs on every rank, and the loop waits for it.
pub const HANDLER: u32 = 2;
/// Runs once, in a process of its own. It gets no tensors, and what it puts is ignored.
pub const BACKGROUND_HANDLER: u32 = 3;
/// Its `work` gets `SAMPLES`, and puts each `FIELD` of that batch, on the CPU.
pub const DATASET: u32 = 4;
/// Its `create` gets `PARAMETER`s. Its `work` gets their `GRADIENT`s and the `LEARNING_RATE`
/// named `lr`, and changes them in place.
pub const OPTIMIZER: u32 = 5;

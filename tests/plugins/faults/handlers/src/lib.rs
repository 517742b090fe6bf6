//! Handlers that add each event that they hear to `trace.jsonl` in the working directory, and fail
//! on demand. They need no libtorch, so an observer that hosts one starts at once.

mod fault;

use std::fs::File;
use std::io::Write;

use fault::Faults;
use orchestrator_plugin_base::{
    Event, EventKind, Handler, Phase, Result, Setup, State, bail, export, progress,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// An event that is lost, repeated or out of order changes it for good.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    steps: u64,
    digest: u64,
}

#[derive(Deserialize)]
struct Parameters {
    /// So that the loop needn't wait for them.
    #[serde(default)]
    ignores_saves: bool,
}

struct Witness<const IN_BACKGROUND: bool> {
    name: String,
    rank: u32,
    faults: Faults,
    trace: File,
    memory: Memory,
}

impl<const IN_BACKGROUND: bool> Handler for Witness<IN_BACKGROUND> {
    type Parameters = Parameters;
    const BACKGROUND: bool = IN_BACKGROUND;

    fn new(Parameters { ignores_saves }: Parameters, setup: &mut Setup) -> Result<Self> {
        use EventKind::*;
        let between_steps = [RunStart, PhaseStart, StepEnd, PhaseScored, Exception, RunEnd];
        let others = [(!ignores_saves, CheckpointSaved), (!IN_BACKGROUND, BatchEnd)];
        let others = others.into_iter().filter_map(|(is_wanted, event)| is_wanted.then_some(event));
        for event in between_steps.into_iter().chain(others) {
            setup.subscribe(event);
        }
        Ok(Self {
            name: setup.name().to_owned(),
            rank: setup.rank(),
            faults: Faults::new(setup)?,
            trace: File::options().create(true).append(true).open("trace.jsonl")?,
            memory: Memory::default(),
        })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let (kind, memory) = (event.kind(), &mut self.memory);
        // Before the fault, so that a handler that fails has a changed state to be put back.
        if matches!(kind, EventKind::StepEnd | EventKind::PhaseScored) {
            memory.steps += u64::from(kind == EventKind::StepEnd);
            let loss = event.metric("loss").unwrap_or_default();
            memory.digest = memory.digest.wrapping_mul(31).wrapping_add(loss.to_bits());
        }
        if kind != EventKind::BatchEnd {
            let line = json!({
                "handler": self.name,
                "rank": self.rank,
                "event": kind.name(),
                "phase": event.phase(),
                "step": event.step(),
                "leader": event.is_leader(),
                "steps_seen": memory.steps,
                "failure": event.failure(),
                "has_checkpoint": event.checkpoint().is_some_and(|path| path.join("state.json").exists()),
            });
            self.trace.write_all(format!("{line}\n").as_bytes())?;
        }
        match self.faults.strike(kind.name(), event.phase(), event.step())? {
            Some("stop") => event.stop(),
            Some(other) => bail!("a handler has no action `{other}`"),
            None => {}
        }
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.memory)
    }
}

export!(handler "inline" => Witness<false>, handler "background" => Witness<true>);

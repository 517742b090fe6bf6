//! Does one thing at the end of one step.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::{fs, thread};

use orchestrator_plugin::prelude::*;
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Deed {
    Stop,
    Save,
    ZeroRate,
    ZeroWeights,
    ZeroWeightsAndFail,
    /// In `gradients_ready`.
    SpoilGradients,
    SubscribeToEpochs,
    SubscribeToBatches,
    Fail,
    Panic,
    PanicInConstructor,
    PanicInDestructor,
    Flood,
    LogFromTwoThreads,
    UseThreadLocals,
}

#[derive(Deserialize)]
pub struct Parameters {
    does: Deed,
    step: u64,
    /// Default: all.
    rank: Option<u32>,
}

pub struct Actor {
    does: Option<Deed>,
    step: u64,
    /// Where a thread-local destructor says that it ran.
    trace: PathBuf,
}

struct WriteOnDrop(PathBuf);

impl Drop for WriteOnDrop {
    fn drop(&mut self) {
        tracing::info!("a thread ends");
        let _ = fs::write(&self.0, "");
    }
}

thread_local!(static AT_THREAD_EXIT: OnceCell<WriteOnDrop> = const { OnceCell::new() });

fn leave_at_thread_exit(path: PathBuf) {
    AT_THREAD_EXIT.with(|cell| {
        cell.get_or_init(|| WriteOnDrop(path));
    });
}

impl Handler for Actor {
    type Parameters = Parameters;

    fn new(Parameters { does, step, rank }: Parameters, setup: &mut Setup) -> Result<Self> {
        let is_early = does == Deed::SpoilGradients;
        setup.subscribe(if is_early { EventKind::GradientsReady } else { EventKind::StepEnd });
        let does = rank.is_none_or(|rank| rank == setup.rank()).then_some(does);
        assert!(does != Some(Deed::PanicInConstructor), "the handler's own words");
        match does {
            Some(Deed::SubscribeToEpochs) => drop(setup.subscribe(EventKind::EpochEnd)),
            Some(Deed::SubscribeToBatches) => drop(setup.subscribe(EventKind::BatchEnd)),
            _ => {}
        }
        Ok(Self { does, step, trace: setup.run_dir().join(format!("dropped-{}", setup.rank())) })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        match self.does.filter(|_| event.step() == self.step) {
            Some(Deed::Stop) => event.stop(),
            Some(Deed::Save) => event.save(),
            Some(Deed::ZeroRate) => event.set_learning_rate("sgd", 0.0),
            Some(deed @ (Deed::ZeroWeights | Deed::ZeroWeightsAndFail)) => {
                event.parameters().iter().for_each(|(_, weight)| drop(weight.detach().zero_()));
                ensure!(deed == Deed::ZeroWeights, "the handler's own words");
            }
            Some(Deed::SpoilGradients) => drop(event.gradients()[0].1.fill_(f64::NAN)),
            Some(Deed::Fail) => bail!("the handler's own words"),
            Some(Deed::Panic) => panic!("the handler's own words"),
            Some(Deed::Flood) => {
                let noise = "{\"status\": \"noise\"}\n".repeat(200_000);
                print!("{noise}");
                eprint!("{noise}");
            }
            Some(Deed::LogFromTwoThreads) => thread::scope(|scope| {
                for thread in 0..2 {
                    scope.spawn(move || {
                        (0..200).for_each(|line| tracing::info!("thread {thread} line {line}"));
                    });
                }
            }),
            Some(Deed::UseThreadLocals) => {
                leave_at_thread_exit(self.trace.with_extension("loop"));
                let path = self.trace.clone();
                let own = thread::spawn(|| leave_at_thread_exit(path));
                ensure!(own.join().is_ok(), "the thread panicked");
            }
            _ => {}
        }
        Ok(())
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        assert!(self.does != Some(Deed::PanicInDestructor), "the handler's own words");
    }
}

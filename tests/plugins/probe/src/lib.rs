//! Plugins that report what the orchestrator shows them, or act on cue.

mod actor;
mod ahead;
mod allocator;
mod guide;
mod models;
mod recorder;
mod scores;
mod witness;

use guide::dataset::Noise;
use guide::handler::Halver;
use guide::model::Autoencoder;
use guide::optimizer::Signum;
use orchestrator_plugin::prelude::*;

export!(
    model "probe" => models::Probe,
    model "heads" => models::Heads,
    handler "actor" => actor::Actor,
    handler "recorder" => recorder::Recorder<false>,
    handler "watcher" => recorder::Recorder<true>,
    handler "scores" => scores::Scores,
    handler "witness" => witness::Witness,
    model "autoencoder" => Autoencoder,
    handler "halver" => Halver,
    dataset "noise" => Noise,
    dataset "ahead" => ahead::Ahead,
    optimizer "signum" => Signum,
    dataset "sentences" => guide::sentences::Sentences,
    model "counter" => guide::sentences::Counter,
    model "painter" => guide::painter::Painter,
    handler "listener" => guide::listener::Listener,
    handler "worst_loss" => guide::worst_loss::WorstLoss,
    handler "printer" => guide::printer::Printer,
);

//! Plugins that report what the orchestrator shows them, or act on cue.

mod actor;
mod allocator;
mod guide;
mod models;
mod recorder;
mod scores;
mod witness;

orchestrator_plugin::export!(
    model "probe" => models::Probe,
    model "heads" => models::Heads,
    handler "actor" => actor::Actor,
    handler "recorder" => recorder::Recorder<false>,
    handler "watcher" => recorder::Recorder<true>,
    handler "scores" => scores::Scores,
    handler "witness" => witness::Witness,
    model "autoencoder" => guide::model::Autoencoder,
    handler "halver" => guide::handler::Halver,
    dataset "noise" => guide::dataset::Noise,
    optimizer "signum" => guide::optimizer::Signum,
);

//! Plugins whose numbers a test can work out: one of each kind.

mod given;
mod history;
mod scripted;
mod toy;

orchestrator_plugin::export!(
    dataset "given" => given::Given,
    model "toy" => toy::Toy,
    optimizer "history" => history::History,
    handler "scripted" => scripted::Scripted,
);

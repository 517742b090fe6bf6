//! What a plugin or a library path could do to the ranks' shared state.

use orchestrator_tests::Running;

use crate::crashes::rig::assert_says;
use crate::spine::support::{compile, handler, probe, run, tiny};

#[test]
fn a_handler_must_subscribe_alike_on_every_rank_but_to_events_that_a_rank_has_alone() {
    let lab = tiny();
    let on_rank_zero = |deed| handler("actor", &format!("does = '{deed}', step = 0, rank = 0"));
    run(&lab, 2, &[&on_rank_zero("subscribe_to_epochs")])
        .refused(&["handlers.actor", "subscribes to `epoch_end` on rank 0, and not on rank 1"]);
    run(&lab, 2, &[&on_rank_zero("subscribe_to_batches")]).completed();
}

#[test]
fn a_handler_that_writes_to_the_weights_changes_no_checkpoint() {
    let lab = tiny();
    let expected = run(&lab, 1, &["training.max_steps=3"]).completed().weights();
    let failed = run(&lab, 1, &[&handler("actor", "does = 'zero_weights_and_fail', step = 3")]);
    assert_eq!(failed.with_code(1).weights(), expected);

    let writer = handler("actor", "does = 'zero_weights', step = 2");
    let warned = run(&lab, 1, &[&writer, "training.max_steps=3"]).completed();
    assert_eq!(warned.weights(), expected);
    assert_says(&warned.stderr, &["warning: handlers.actor changed `layers.0.bias`"]);
}

#[test]
fn gradients_that_a_handler_spoils_on_one_rank_make_no_update_on_any() {
    let lab = tiny();
    let expected = run(&lab, 2, &["training.max_steps=2"]).completed().weights();
    let spoiler =
        probe("handlers.spoiler", "actor", "does = 'spoil_gradients', step = 3, rank = 1");
    let failed = run(&lab, 2, &[&spoiler, "training.clip.norm=100"]).with_code(1);
    assert_eq!(failed.json["failure"]["kind"], "non_finite");
    assert_eq!(failed.json["failure"]["rank"], 1);
    assert_eq!(failed.weights(), expected);

    let skipping = [&spoiler, "training.on_non_finite=skip", "training.max_steps=3"];
    assert_eq!(run(&lab, 2, &skipping).completed().weights(), expected);
}

#[test]
fn a_second_libtorch_or_another_version_is_refused_by_its_path() {
    let lab = tiny();
    for (library, words) in [
        (
            "libtorch_cpu.so",
            ["several copies of libtorch", lab.path("libtorch_cpu.so").to_str().unwrap()],
        ),
        ("version.so", ["/libtorch_cpu.so", "whose version is 1.13.1"]),
    ] {
        compile(&lab, "other_libtorch.c", library, &[]);
        let mut command = lab.command(&["check", "tiny.toml"]);
        command.env("LD_PRELOAD", lab.path(library));
        Running::start(command).finish().refused(&words);
    }
}

//! The boundary: what can't be loaded is refused, and what goes wrong inside is told.

use std::fs;

use orchestrator_tests::{Finished, plugin};

use super::support::{compile, handler, log_of, probe, run, tiny, witnessed};

#[track_caller]
fn assert_blames(run: &Finished, kind: &str, words: &[&str]) {
    assert_eq!(run.json["failure"]["kind"], kind, "{:#}", run.json);
    for word in words {
        assert!(run.message().contains(word), "`{word}` is not in: {}", run.message());
    }
    assert!(run.stderr.contains("own words"), "{}", run.stderr);
}

#[test]
fn a_panic_in_a_model_names_it_and_the_hook() {
    let lab = tiny();
    for (hook, code) in [("constructor", 2), ("step", 1), ("destructor", 1)] {
        let model = probe("model", "probe", &format!("panic_in = {hook:?}"));
        let run = run(&lab, 1, &[&model]).with_code(code);
        assert_blames(&run, "panic", &["model `probe`", hook, "model's own words", "models.rs:"]);
        if hook == "step" {
            assert!(log_of(&run, 0).contains("test_probe::models"), "the log has the backtrace");
        }
    }
}

#[test]
fn a_panic_or_error_in_a_handler_names_it_and_the_hook() {
    let lab = tiny();
    for (does, kind, hook, code) in [
        ("panic_in_constructor", "panic", "constructor", 2),
        ("panic", "panic", "step_end", 1),
        ("fail", "error", "step_end", 1),
        ("panic_in_destructor", "panic", "destructor", 1),
    ] {
        let actor = probe("handlers.mine", "actor", &format!("does = {does:?}, step = 2"));
        let run = run(&lab, 1, &[&actor]).with_code(code);
        assert_blames(&run, kind, &["handler `mine`", hook, "handler's own words"]);
    }
}

#[test]
fn a_mistake_in_shapes_is_told_in_libtorchs_words_with_the_way_to_the_authors_code() {
    let run = run(&tiny(), 1, &[&probe("model", "heads", ""), "data.shape=[2, 1]"]);
    let run = run.refused(&["model `heads`", "shapes cannot be multiplied"]);
    assert!(!run.message().contains("frame #"), "{}", run.message());
    assert!(run.stderr.contains("models.rs:"), "{}", run.stderr);
}

#[test]
fn a_library_that_does_not_fit_is_refused_with_both_versions_or_the_cause() {
    let lab = tiny();
    let refused = |words: &[&str]| {
        let run = run(&lab, 1, &["handlers.c.plugin=misfit.so"]);
        run.refused(&["handlers.c.plugin", "misfit.so"]).refused(words)
    };
    for (flag, words) in [
        ("-DMAJOR=7", &["API 7.99", "has 1."][..]),
        ("-DLIBTORCH=1,13,1", &["libtorch 1.13.1", "uses 2."]),
        ("-DSYMBOL=something_else", &["not a plugin", "orchestrator_library"]),
        ("-DNEEDS=absent_function", &["undefined symbol", "absent_function"]),
    ] {
        compile(&lab, "handler.c", "misfit.so", &[flag]);
        refused(words);
    }
    lab.write(
        "misfit.so",
        "This is a text file, and long enough to hold an ELF header. ".repeat(3),
    );
    refused(&["can't be loaded as a library"]);
    fs::remove_file(lab.path("misfit.so")).unwrap();
    refused(&["No such file"]);
}

#[test]
fn a_library_that_was_cut_short_is_refused() {
    let (lab, whole) = (tiny(), fs::read(plugin("orchestrator-mlp")).unwrap());
    lab.write("cut.so", &whole[..100_000]);
    run(&lab, 1, &["model.plugin=cut.so"]).refused(&["cut.so", "cut short"]);
}

#[test]
fn the_wrong_plugin_of_a_library_is_refused_with_the_choices() {
    let lab = tiny();
    run(&lab, 1, &[&probe("model", "haeds", "")]).refused(&["did you mean `heads`"]);
    run(&lab, 1, &[&format!("model={{ plugin = {:?} }}", plugin("test-probe"))]).refused(&[
        "several models",
        "`probe`",
        "`heads`",
    ]);
    run(&lab, 1, &[&format!("handlers.mine.plugin={}", plugin("orchestrator-mlp"))])
        .refused(&["holds no handler"]);
}

#[test]
fn a_crate_that_cargo_refuses_is_refused_with_its_reason() {
    let lab = tiny();
    lab.write("broken/Cargo.toml", "[package]\nname = 'broken'\nedition = '1999'\n");
    let run = run(&lab, 1, &["model.plugin=broken"]).refused(&["broken", "doesn't build"]);
    assert!(run.stderr.contains("1999"), "{}", run.stderr);
}

#[test]
fn a_handler_in_c_of_a_later_minor_version_runs() {
    let lab = tiny();
    compile(&lab, "handler.c", "stopper.so", &[]);
    let run = run(&lab, 1, &["handlers.c.plugin=stopper.so"]).completed();
    assert_eq!(run.json["stop_reason"], "handler");
    assert_eq!(run.json["steps"], 2);
}

#[test]
fn an_own_allocator_and_thread_local_destructors_end_cleanly() {
    let (lab, actor) = (tiny(), handler("actor", "does = 'use_thread_locals', step = 1"));
    let settings: [&str; 3] = [&probe("model", "probe", ""), &actor, &handler("witness", "")];
    let run = run(&lab, 2, &settings).completed();
    for rank in 0..2 {
        assert!(witnessed(&run, rank)["allocations"].as_u64().unwrap() > 0);
        assert!(run.run_dir().join(format!("dropped-{rank}")).exists());
        assert!(!log_of(&run, rank).contains("panic"), "{}", log_of(&run, rank));
    }
    assert!(lab.processes().is_empty());
}

#[test]
fn lines_from_two_threads_are_logged_once_each_with_rank_and_plugin() {
    let lab = tiny();
    let run = run(&lab, 2, &[&handler("actor", "does = 'log_from_two_threads', step = 1")]);
    let run = run.completed();
    for (text, rank) in [(&log_of(&run, 0), 0), (&log_of(&run, 1), 1), (&run.stderr, 0)] {
        for thread in 0..2 {
            let mark = format!("thread {thread} line ");
            let lines: Vec<_> = text.lines().filter(|line| line.contains(&mark)).collect();
            assert_eq!(lines.len(), 200);
            for (number, line) in lines.iter().enumerate() {
                assert!(line.ends_with(&format!("[rank {rank}] actor: {mark}{number}")), "{line}");
            }
        }
    }
}

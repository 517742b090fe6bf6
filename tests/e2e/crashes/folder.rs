//! The run's folder is deleted, taken or moved while it trains.

use std::fs;

use orchestrator_tests::Signal;

use super::rig::{Bits, Rig, assert_says, held_in_step, unbroken};

#[test]
fn a_run_whose_folder_is_anothers_saves_elsewhere_and_goes_on_from_there() {
    let rig = Rig::new(2);
    let first = rig.begin_until_held(&held_in_step(4, 0), &["launch.restarts=3"]);
    // So that the second run is surely in place before the first can notice.
    first.signal(Signal::SIGSTOP);
    fs::remove_dir_all(rig.path("run")).unwrap();
    let second = rig.go(&[], &["seed=7", "training.epochs=1"]).completed();
    let files = (rig.names("run"), rig.saved_steps(), rig.read("run/result.json"));
    first.signal(Signal::SIGCONT);
    rig.release();

    let first = first.finish().with_code(1);
    let saved = first.run_dir().display().to_string();
    assert_says(first.message(), &["is gone or has become another's", &saved]);
    assert!(saved.contains("run-rescued-") && first.json["restarts"] == 0);
    assert_eq!((rig.names("run"), rig.saved_steps(), rig.read("run/result.json")), files);
    assert_eq!(rig.run(&["evaluate", "run"]).metric("test", "loss"), second.metric("test", "loss"));
    Bits::of(&rig.run(&["resume", &saved]).completed()).assert_same(unbroken(2));
}

#[test]
fn a_run_that_is_moved_or_emptied_is_saved_where_it_now_is() {
    for (deed, folder) in [("mv run moved", "moved"), ("rm -r run/*", "run")] {
        let rig = Rig::new(1);
        let running = rig.begin_until_held(&held_in_step(4, 0), &[]);
        assert!(rig.shell(deed).status().unwrap().success());
        rig.release();
        assert_eq!(running.finish().with_code(1).run_dir(), rig.path(folder));
        assert_eq!(rig.path("run").exists(), folder == "run");
        Bits::of(&rig.run(&["resume", folder]).completed()).assert_same(unbroken(1));
    }
}

#[test]
fn workers_without_a_supervisor_do_not_make_the_folder_again() {
    let rig = Rig::new(1);
    let running = rig.begin_until_held(&held_in_step(4, 0), &[]);
    running.signal(Signal::SIGKILL);
    fs::remove_dir_all(rig.path("run")).unwrap();
    rig.release();
    rig.wait_for_all_to_exit();
    let saved = rig.names(".").into_iter().find(|name| name.starts_with("run-rescued-")).unwrap();
    assert!(!rig.path("run").exists());
    assert_eq!(rig.run(&["resume", &saved]).completed().json["steps"], super::rig::STEPS);
}

//! What needs neither a compiler nor the network.

use std::fs;

use orchestrator_tests::{Lab, Running};

use super::{assert_holds, check, succeed};

#[test]
fn every_command_has_examples_with_flags_that_exist() {
    let lab = Lab::new();
    let help = |words: &[&str]| succeed(lab.command(words).arg("--help"));
    let overview = help(&[]);
    let (_, listed) = overview.split_once("Commands:\n").unwrap();
    let names = listed.lines().map_while(|line| line.split_whitespace().next());
    let names = Vec::from_iter(names.filter(|name| *name != "help"));
    assert!(names.contains(&"run") && names.contains(&"doctor"), "{overview}");
    for page in names.iter().map(|name| help(&[name])).chain([overview.clone()]) {
        let (_, examples) = page.split_once("Examples:\n").unwrap();
        assert!(examples.contains("orchestrator "), "{page}");
        for example in examples.lines() {
            // What stands before `--help` is parsed first.
            help(&Vec::from_iter(
                example.split_whitespace().skip(1).take_while(|word| *word != ">"),
            ));
        }
    }
}

#[test]
fn bash_completes_commands_flags_and_choices() {
    let lab = Lab::new();
    lab.write("completions", succeed(&mut lab.command(&["completions", "bash"])));
    let script = r#"source completions; COMP_WORDS=(orchestrator "$@"); COMP_CWORD=$#
        _orchestrator orchestrator "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in
        [("doc", "doctor"), ("run --proc", "--processes"), ("new opt", "optimizer")]
    {
        let said = succeed(lab.program("bash").args(["-c", script, "bash"]).args(typed.split(' ')));
        assert_eq!(said.trim(), offered);
    }
    lab.run(&["completions", "dos"]).refused(&["dos", "zsh"]);
}

#[test]
fn doctor_trains_two_ranks_and_names_what_is_wrong() {
    let lab = Lab::new();
    let doctor = |variable: &str, value: &str| {
        let mut command = lab.command(&["doctor"]);
        command.env("CUDA_VISIBLE_DEVICES", "").env(variable, value);
        Running::start(command).finish()
    };
    let well = doctor("ORCHESTRATOR_LIBTORCH", "").completed();
    assert_holds(&check(&well, "collective")["found"], "2 ranks on the CPU trained");
    assert_eq!(fs::read_dir(lab.path("tmp")).unwrap().count(), 0);

    let ill = doctor("ORCHESTRATOR_LIBTORCH", "nowhere").with_code(1);
    assert_eq!([&ill.json["status"], &check(&ill, "libtorch")["status"]], ["failed", "problem"]);
    assert_holds(&check(&ill, "libtorch")["found"], "nowhere, which lacks lib/libtorch_cpu.so");
    assert!(ill.stderr.contains("fix: correct ORCHESTRATOR_LIBTORCH"), "{}", ill.stderr);
}

#[test]
fn new_refuses_a_name_that_is_no_crates_and_a_folder_in_use() {
    let lab = Lab::new();
    for name in ["My Net", "1st", "a\"b", "é", "..", "serde", "proc-macro", &"n".repeat(65)] {
        lab.run(&["new", "model", name]).refused(&["can't name a crate"]);
    }
    lab.run(&["new", "loss", "mine"]).refused(&["loss", "optimizer"]);
    lab.write("mine/src/lib.rs", "precious");
    lab.run(&["new", "model", "mine"]).refused(&["already exists"]);
    assert_eq!(lab.read("mine/src/lib.rs"), "precious");
    assert_eq!(fs::read_dir(lab.path("")).unwrap().count(), 2, "`mine` and `tmp`");
}

//! The pages' command lines. `make` is only dry-run here, since its targets take minutes.

use std::collections::BTreeSet;
use std::fs;

use orchestrator_tests::{Finished, Lab, Running, block, json_lines, repository, succeed};

use super::markdown::{all_pages, spans};
use super::support::{assert_shaped_like, digits, printed, write_experiment};

/// What `make` would do for a script.
#[track_caller]
pub fn dry_run(script: &str) -> String {
    succeed(Lab::new().shell(script).current_dir(repository()).env("MAKEFLAGS", "n"))
}

#[test]
fn a_run_that_lost_its_end_is_resumed_and_predicts() {
    let lab = digits();
    let data = block("docs/data.md", "defaults for every split");
    write_experiment(&lab, &[&data, "training = { epochs = 2, max_batches = 1 }"]);
    let unbroken = lab.run(&["run", "experiment.toml", "--run-dir", "RUN_DIR"]).completed();
    let weights = unbroken.weights();
    fs::remove_dir_all(unbroken.checkpoint("last")).unwrap();
    fs::remove_file(lab.path("RUN_DIR/result.json")).unwrap();
    let json = printed(&lab, &block("docs/crashes.md", "resume RUN_DIR")).remove(0);
    assert_eq!(Finished { json, ..unbroken }.weights(), weights);

    lab.write("new.csv", String::from_iter(lab.read("test.csv").split_inclusive('\n').take(4)));
    printed(&lab, &block("docs/outputs.md", "orchestrator predict"));
    assert_eq!(lab.read("new-predictions.csv").lines().count(), 4);
    let sample = serde_json::from_str(&block("docs/outputs.md", "digit-17")).unwrap();
    assert_shaped_like(&json_lines(lab.path("test.jsonl"))[0], &sample);
}

#[test]
fn make_has_every_target_that_a_page_names() {
    let first_steps = dry_run(&block("README.md", "make run"));
    assert!(first_steps.contains("orchestrator run examples/digits/experiment.toml"));
    assert!(first_steps.contains("cargo test"), "{first_steps}");

    let prose = String::from_iter(all_pages().into_iter().map(|page| page.prose));
    let lines = spans(&prose).map(|span| span.trim_start_matches("sudo "));
    let lines = BTreeSet::from_iter(lines.filter(|line| line.starts_with("make ")));
    assert!(lines.contains("make soak"), "{lines:?}");
    for line in lines {
        assert!(!dry_run(line).contains("Nothing to be done"), "{line}");
    }
}

/// `cluster::system` gives it to a real Slurm.
#[test]
fn the_job_script_requeues_itself_only_after_sigusr1() {
    let (lab, job) = (Lab::new(), block("docs/clusters.md", "#SBATCH"));
    for (code, asked) in [(0, ""), (1, ""), (138, "requeue 7\n"), (143, "")] {
        let slurm = format!("srun() {{ return {code}; }}\nscontrol() {{ echo \"$@\"; }}");
        let mut bash = lab.program("bash");
        bash.args(["-c", &format!("{slurm}\n{job}")]).env("SLURM_JOB_ID", "7");
        let (exit, stdout, _) = Running::start(bash).wait();
        assert_eq!((exit, stdout.as_str()), (Some(code), asked));
    }
}

fn flags(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
    words.filter(|word| word.starts_with("--") && word.len() > 2).collect()
}

#[test]
fn the_prose_names_every_command_and_flag_and_gives_no_command_anothers_flag() {
    let lab = Lab::new();
    let prose = String::from_iter(all_pages().into_iter().map(|page| page.prose));
    let lines = Vec::from_iter(spans(&prose).map(|span| span.trim_start_matches("orchestrator ")));
    let documented = BTreeSet::from_iter(lines.iter().flat_map(|line| flags(line)));
    let overview = succeed(&mut lab.command(&["--help"]));
    let (_, listed) = overview.split_once("Commands:\n").unwrap();
    let commands = listed.lines().map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        let help = succeed(&mut lab.command(&[command, "--help"]));
        let real = flags(&help);
        assert!(real.is_subset(&documented), "{command}: {:?}", &real - &documented);
        let uses = lines.iter().filter(|line| line.split(' ').next() == Some(command));
        assert_ne!(uses.clone().count(), 0, "no page names `{command}`");
        uses.for_each(|line| assert!(flags(line).is_subset(&real), "{line}"));
    }
}

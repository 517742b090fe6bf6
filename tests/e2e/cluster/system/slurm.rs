//! A real Slurm, with its own settings and state, running the script of `docs/clusters.md`.

use std::process::Command;

use orchestrator_tests::{Finished, block};

use super::*;

struct Slurm<'a> {
    hosts: [Host<'a>; 2],
    _daemons: Vec<Running>,
}

impl<'a> Slurm<'a> {
    fn start(rig: &'a Rig) -> Self {
        let (folder, [first, second]) = (rig.path("slurm").display().to_string(), ADDRESSES);
        // A requeued job waits until its credentials have expired.
        let settings = format!(
            "ClusterName=test SlurmctldHost=node0({first}) SlurmUser=root AuthType=auth/none \
             CredType=cred/none AuthInfo=cred_expire=10 StateSaveLocation={folder} \
             SlurmctldPidFile={folder}/controller.pid SlurmdPidFile={folder}/%n.pid \
             SlurmdSpoolDir={folder}/%n ProctrackType=proctrack/linuxproc TaskPlugin=task/none \
             SelectType=select/cons_tres SelectTypeParameters=CR_CPU MpiDefault=none \
             SlurmdParameters=config_overrides MailProg=/bin/true \
             SchedulerParameters=sched_interval=1,batch_sched_delay=0"
        );
        let nodes = format!(
            "\nNodeName=node[0-1] NodeAddr={first},{second} CPUs=2\n\
             PartitionName=all Nodes=ALL Default=YES\n"
        );
        rig.write("slurm/slurm.conf", settings.replace(' ', "\n") + &nodes);
        rig.write("slurm/plugstack.conf", "");
        rig.write("job.sh", block("docs/clusters.md", "#SBATCH"));

        let mut slurm = Self { hosts: connect([rig, rig]), _daemons: Vec::new() };
        let daemons = [(0, "slurmctld"), (0, "slurmd"), (1, "slurmd")].map(|(node, daemon)| {
            let mut command = slurm.program(node, daemon);
            command.arg("-D");
            Running::start(command)
        });
        slurm._daemons = daemons.into();
        wait_for("Slurm's nodes", || {
            for daemon in &mut slurm._daemons {
                assert!(!daemon.has_exited(), "{}", daemon.stderr());
            }
            let states = slurm.program(0, "sinfo").args(["-hNo", "%t"]).output().unwrap();
            (states.stdout == b"idle\nidle\n").then_some(())
        });
        slurm
    }

    fn program(&self, node: usize, program: &str) -> Command {
        let (host, path) = (&self.hosts[node], std::env::var("PATH").unwrap());
        let mut command = host.program(program);
        command.env("SLURM_CONF", host.rig.path("slurm/slurm.conf"));
        command.env("PATH", format!("{}:{path}:/usr/sbin", binary().parent().unwrap().display()));
        command
    }

    /// Rank 1 is held in step 10 of whatever it starts.
    #[track_caller]
    fn say(&self, line: &str) -> String {
        let mut command = self.program(0, "sh");
        command.env("TEST_FAULTS", Value::from([in_step("hold", 10, 1)]).to_string());
        let output = command.args(["-ec", line]).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Stops the job in step 10 with `command`, and gives its two results once it has completed.
    fn interrupt(&self, options: &str, command: &str) -> (Value, Finished) {
        let rig = self.hosts[0].rig;
        let job = self.say(&format!("sbatch --parsable -o out -e err {options} job.sh"));
        let log = || fs::read_to_string(rig.path("err")).unwrap_or_default();
        let has_ended = || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            let state = self.say(&format!("squeue -h -t all -o %T -j {job}"));
            assert_ne!(state, "FAILED", "{}", log());
            state == "COMPLETED"
        };
        wait_for("a plugin to be held", || {
            (has_ended() || rig.path("held").exists()).then_some(())
        });
        self.say(&format!("{command} {job}"));
        wait_for("the signal", || log().contains("saving and stopping").then_some(()));
        rig.release();
        wait_for("the job to complete", || has_ended().then_some(()));
        assert_says(
            &self.say(&format!("scontrol show job {job}")),
            &["Restarts=1", "ExitCode=0:0"],
        );
        assert_says(&log(), &["resuming from"]);

        let printed = rig.read("out");
        let results = serde_json::Deserializer::from_str(&printed).into_iter::<Value>();
        let results = Vec::from_iter(results.map(Result::unwrap));
        let [stopped, completed] = &results[..] else { panic!("{printed}\n{}", log()) };
        assert_eq!(stopped["status"], "interrupted");
        assert!(stopped["failure"]["saved_step"].as_u64() >= Some(9));
        (stopped["failure"].clone(), Finished { code: 0, json: completed.clone(), stderr: log() })
    }
}

#[test]
#[ignore = "make test-system"]
fn with_a_task_per_node_the_script_saves_on_sigusr1_and_requeues_itself() {
    let rig = Rig::new(1);
    let slurm = Slurm::start(&rig);
    let (failure, finished) = slurm.interrupt("", "scancel --signal=USR1");
    assert_eq!(failure["signal"], 10);
    Bits::of(&finished).assert_same(unbroken(2));

    // Without srun the command runs once, and must not wait for other tasks.
    let check = "orchestrator check experiment.toml --join-timeout 5s";
    slurm.say(&format!("sbatch --wait --nodes 2 --ntasks 4 -o alone -e err --wrap '{check}'"));
    for printed in [rig.read("alone"), slurm.say(&format!("salloc --nodes 2 --ntasks 4 {check}"))] {
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["world_size"], 1);
    }
}

#[test]
#[ignore = "make test-system"]
fn with_a_task_per_rank_a_job_that_slurm_requeues_saves_on_sigterm_and_carries_on() {
    let rig = Rig::new(2);
    let (failure, finished) =
        Slurm::start(&rig).interrupt("--ntasks-per-node 2", "scontrol requeue");
    assert_eq!([&failure["signal"], &finished.json["world_size"]], [15, 4]);
    // Sums of more than two depend on the backend's order.
    let alone = Rig::new(4);
    Bits::of(&finished)
        .assert_same(&Bits::of(&alone.go(&[], &["launch.backend=gloo"]).completed()));
}

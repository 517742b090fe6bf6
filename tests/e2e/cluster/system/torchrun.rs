//! The real torchrun, from the Python that `ORCHESTRATOR_TEST_PYTHON` names.

use orchestrator_tests::{Finished, Signal, send};

use super::*;

fn torchrun(host: &Host, options: &str, faults: &[Value]) -> Running {
    let python = std::env::var_os("ORCHESTRATOR_TEST_PYTHON").expect("ORCHESTRATOR_TEST_PYTHON");
    let mut command = host.program(std::path::Path::new(&python).with_file_name("torchrun"));
    command.args(options.split(' ')).arg("--no-python").arg(binary()).args(TRAIN);
    command.args(["--set", "launch.processes=auto"]);
    // With its shared store, torchrun itself hangs when a node arrives.
    command.envs(
        options.contains("--nnodes 1:").then_some(("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")),
    );
    command.env("TEST_FAULTS", Value::from(faults).to_string());
    Running::start(command)
}

#[test]
#[ignore = "make test-system"]
fn torchrun_stops_no_task_before_the_checkpoint_is_saved_and_its_restarts_go_on() {
    let rig = Rig::new(1);
    let [host, _] = connect([&rig, &rig]);
    let faults = [("kill", 9, 0), ("hang", 16, 1)]
        .map(|(action, step, rank)| in_step(action, step, rank).with("once", action));
    let mut running = torchrun(&host, "--standalone --nproc-per-node 2 --max-restarts 2", &faults);
    wait_for("a plugin to be held", || {
        assert!(!running.has_exited(), "{}", running.stderr());
        rig.path("held").exists().then_some(())
    });
    // Rank 0's task and its worker, so that the other task is all there is to save.
    let first = Vec::from_iter(rig.processes().into_iter().filter(|each| each.rank == Some(0)));
    first.iter().for_each(|process| stop(process.pid));
    first.iter().for_each(|process| send(process.pid, Signal::SIGKILL));

    let (code, stdout, stderr) = running.wait();
    let results = serde_json::Deserializer::from_str(&stdout).into_iter::<Value>();
    let results = Vec::from_iter(results.map(Result::unwrap));
    let [failed, completed] = &results[..] else { panic!("{stdout}\n{stderr}") };
    assert_eq!([&failed["failure"]["rank"], &failed["failure"]["saved_step"]], [0, 8]);
    assert_says(&stderr, &["step-00000008", "step-00000015"]);
    let finished = Finished { code: code.unwrap(), json: completed.clone(), stderr };
    Bits::of(&finished.completed()).assert_same(unbroken(2));
}

#[test]
#[ignore = "make test-system"]
fn torchruns_own_elastic_restarts_end_with_the_bits_of_one_process() {
    let rig = Rig::new(1);
    rig.write(
        "experiment.toml",
        rig.read("experiment.toml").replace("epochs", "shards = 4\nepochs"),
    );
    let hosts = connect([&rig, &rig]);
    // The cable goes with the other host, and the agent must still reach its own store.
    hosts[0].shell(&format!("ip addr add {}/32 dev lo", ADDRESSES[0]));
    let start = |node: usize, faults: &[Value]| {
        let options = format!(
            "--nnodes 1:2 --nproc-per-node 1 --max-restarts 3 --rdzv-backend c10d --rdzv-id job \
             --rdzv-endpoint {}:29400 --local-addr {} --rdzv-conf \
             is_host={},last_call_timeout=2,keep_alive_interval=1",
            ADDRESSES[0],
            ADDRESSES[node],
            node == 0
        );
        torchrun(&hosts[node], &options, faults)
    };
    let first = start(0, &dawdling_from(2, 1000));
    wait_for("a step", || rig.last_step_heard());
    let second = start(1, &[in_step("hang", 46, 1)]);
    wait_for("a second rank", || {
        rig.heard("witness", "run_start").into_iter().find(|it| it["rank"] == 1)
    });
    hurry(&rig);
    let _second = rig.until_held(second);
    hosts[1].power_off();

    let (code, stdout, stderr) = first.wait();
    let results = serde_json::Deserializer::from_str(&stdout).into_iter::<Value>();
    let json = results.last().unwrap().unwrap();
    assert_says(&stderr, &["step-00000045"]);
    Bits::of(&Finished { code: code.unwrap(), json, stderr }.completed())
        .assert_same(unbroken_in_shards());
}

#[test]
#[ignore = "make test-system"]
fn torchrun_on_two_machines_gives_the_weights_of_one() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let hosts = connect([&head, &other]);
    let both = Both([0, 1].map(|node| {
        let options =
            format!("--nnodes 2 --node-rank {node} --master-addr node0 --nproc-per-node 1");
        torchrun(&hosts[node], &options, &[])
    }));
    Bits::of(&both.finish().completed()).assert_same(unbroken(2));
}

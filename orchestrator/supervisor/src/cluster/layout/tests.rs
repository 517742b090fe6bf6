use super::*;

const BATCH: &str = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=5 SLURM_LOCALID=0 SLURM_NODEID=0";
const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=2 SLURM_STEP_NUM_TASKS=5 SLURM_STEP_NUM_NODES=3 \
                    SLURM_STEP_TASKS_PER_NODE=2(x2),1 SLURM_STEP_NODELIST=gpu[07-08,11] \
                    SLURM_PROCID=3 SLURM_NODEID=1 SLURM_LOCALID=1 SLURM_CPUS_ON_NODE=12";
const TORCHRUN: &str = "TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=True RANK=6 \
                        WORLD_SIZE=8 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4 GROUP_RANK=1 MASTER_ADDR=a \
                        MASTER_PORT=29500";

/// Of two assignments to one name, the later holds.
fn found(flags: &Flags, variables: &str) -> Result<Layout, String> {
    let pairs = || variables.split_whitespace().filter_map(|pair| pair.split_once('='));
    Layout::find(flags, &|name| Some(pairs().rfind(|pair| pair.0 == name)?.1.to_owned()))
}

fn by_hand(nodes: Option<u32>, node_rank: Option<u32>, master: &str) -> Flags {
    Flags { nodes: nodes.map(Into::into), node_rank, master: master.parse().ok() }
}

#[test]
fn nodes_are_a_number_or_a_range() {
    let parse = |text: &str| text.parse().ok().map(|nodes: Nodes| (nodes.fewest, nodes.most));
    assert_eq!(["3", "1:3", "2:2"].map(parse), [(3, 3), (1, 3), (2, 2)].map(Some));
    assert_eq!(["3:1", "0:2", ":2", "1:", "1:2:3", "x"].map(parse), [None; 6]);
}

/// On a machine of 8 GPUs and 16 cores.
fn described(variables: &str) -> String {
    let layout = found(&Flags::default(), variables).unwrap();
    let LocalRanks { owned, total, .. } = layout.local_ranks(&Launch::default(), 8);
    let Layout { node, nodes, master, .. } = &layout;
    format!("{node}/{nodes} at {master}: {owned:?} of {total}, {} cores", layout.cores(16))
}

#[test]
fn a_command_that_no_launcher_multiplied_runs_alone() {
    for variables in [
        "",
        BATCH,
        "RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=1",
        &format!("{STEP} SLURM_STEP_ID=4294967290"),
        &format!("{STEP} SLURM_STEP_NUM_TASKS=1"),
        &format!("{STEP} SLURM_PTY_PORT=4000"),
    ] {
        assert_eq!(found(&Flags::default(), variables), Ok(Layout::default()), "{variables}");
    }
    for variables in [STEP, TORCHRUN] {
        assert_eq!(found(&by_hand(Some(1), None, ""), variables), Ok(Layout::default()));
    }
}

#[test]
fn launchers_give_each_task_its_ranks_and_cores() {
    let one_each = "SLURM_STEP_NUM_NODES=5 SLURM_STEP_TASKS_PER_NODE=1(x5) SLURM_LOCALID=0";
    let one_machine = "SLURM_STEP_NUM_NODES=1 SLURM_STEP_TASKS_PER_NODE=5 SLURM_NODEID=0";
    for (base, more, expected) in [
        (STEP, "", "3/5 at gpu07:20219: 1..2 of 2, 6 cores"),
        (STEP, "SLURM_NODEID=2 SLURM_LOCALID=0", "3/5 at gpu07:20219: 0..1 of 1, 12 cores"),
        (STEP, one_each, "3/5 at gpu07:20219: 0..8 of 8, 12 cores"),
        (STEP, one_machine, "3/5 at 127.0.0.1:20219: 1..2 of 5, 2 cores"),
        (
            STEP,
            "MASTER_ADDR=b MASTER_PORT=9 SLURM_CPUS_PER_TASK=3",
            "3/5 at b:9: 1..2 of 2, 3 cores",
        ),
        (TORCHRUN, "", "6/8 at a:29500: 2..3 of 4, 4 cores"),
        (TORCHRUN, STEP, "6/8 at a:29500: 2..3 of 4, 4 cores"),
        (
            TORCHRUN,
            "LOCAL_RANK=0 CUDA_VISIBLE_DEVICES=2 GROUP_WORLD_SIZE=2",
            "6/8 at a:29500: 2..3 of 4, 4 cores",
        ),
        (TORCHRUN, "LOCAL_WORLD_SIZE=1 LOCAL_RANK=0", "6/8 at a:29500: 0..1 of 1, 16 cores"),
        (TORCHRUN, "LOCAL_WORLD_SIZE=8", "6/8 at 127.0.0.1:29500: 2..3 of 8, 2 cores"),
    ] {
        assert_eq!(described(&format!("{base} {more}")), expected, "{more}");
    }
}

#[test]
fn the_master_is_the_first_of_slurms_hosts() {
    for (list, first) in [
        ("a,b", "a"),
        ("login,gpu[1-2]", "login"),
        ("gpu[009,011-012],z", "gpu009"),
        ("rack[1-2]-n[03-04].ib,b[1-2]", "rack1-n03.ib"),
    ] {
        let layout = found(&Flags::default(), &format!("{STEP} SLURM_STEP_NODELIST={list}"));
        assert_eq!(layout.unwrap().master.host, first);
    }
    let given = found(&by_hand(None, None, "[fd00::1]:5"), STEP).unwrap().master;
    assert_eq!((given.host.as_str(), given.to_string().as_str()), ("fd00::1", "[fd00::1]:5"));
}

#[test]
fn what_is_missing_or_wrong_is_named() {
    for (flags, variables, words) in [
        (by_hand(Some(0), None, ""), "", "at least 1"),
        (by_hand(Some(2), Some(2), "a:1"), "", "below --nodes 2"),
        (by_hand(Some(2), Some(1), ""), "", "needs --node-rank and --master"),
        (by_hand(None, Some(1), "a:1"), "", "--node-rank needs --nodes"),
        (by_hand(None, None, "a:1"), "", "--master needs --nodes"),
        (Flags::default(), "TORCHELASTIC_RUN_ID=x", "WORLD_SIZE is not set"),
        (Flags::default(), &format!("{TORCHRUN} RANK=8"), "no task 8 of 8"),
        (Flags::default(), &format!("{STEP} MASTER_PORT=70000"), "MASTER_PORT is `70000`"),
        (Flags::default(), &format!("{STEP} SLURM_NODEID=3"), "lacks machine 3"),
    ] {
        let error = found(&flags, variables).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    for text in ["a", ":1", "a:0", "a:b", "fd00::1", "tcp://a:1"] {
        assert!(text.parse::<Endpoint>().is_err(), "{text}");
    }
}

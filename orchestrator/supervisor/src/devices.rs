//! From the launch options and the GPUs to each rank's place, as functions of plain values.

use std::ops::Range;

use orchestrator_config::options::running::{Backend, DeviceChoice, Launch};
use orchestrator_install::gpus::Available;
pub use orchestrator_install::gpus::available;
use orchestrator_protocol::message::Placement;
use orchestrator_vocabulary::Invalid;

/// The ranks on this machine, by their local numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalRanks {
    /// Those that this supervisor starts.
    pub owned: Range<u32>,
    pub total: u32,
    /// Whether the launcher may show each supervisor only its own GPUs, as Slurm and torchrun can.
    pub may_be_confined: bool,
}

impl LocalRanks {
    pub fn all(total: u32) -> Self {
        Self { owned: 0..total, total, may_be_confined: false }
    }
}

/// How many ranks a machine runs.
pub fn processes(launch: &Launch, available: &Available) -> u32 {
    let fitting = available.names.len() as u32 / launch.gpus_per_process;
    launch.processes.0.map_or(fitting.max(1), Into::into)
}

/// Gives what it costs, if they can't be shared evenly.
pub fn share_shards(shards: u32, processes: u32) -> Result<Option<String>, Invalid> {
    let message =
        format!("{processes} processes need as many shards or more, and there are {shards}");
    Invalid::unless(processes <= shards, "training.shards", message)?;
    let most = shards.div_ceil(processes);
    let (idle, enough) =
        (100 * (most * processes - shards) / (most * processes), shards.div_ceil(most));
    let fewer = (enough < processes).then(|| format!("; {enough} would be as fast"));
    Ok((!shards.is_multiple_of(processes)).then(|| {
        format!(
            "{shards} shards don't go evenly into {processes} processes, which then idle {idle}% of \
             each step{}",
            fewer.unwrap_or_default()
        )
    }))
}

/// A place for each owned rank. All have the same number of GPUs and the same `nccl`.
pub fn assign(
    launch: &Launch,
    available: &Available,
    ranks: &LocalRanks,
    world_size: u32,
) -> Result<Vec<Placement>, Invalid> {
    let (names, each) = (&available.names, launch.gpus_per_process);
    let there = names.len() as u32;
    let refusal = |key: &str, message: String| {
        let cause = available.shortfall.as_ref().map(|cause| format!(" ({cause})"));
        Err(Invalid::new(format!("launch.{key}"), message + &cause.unwrap_or_default()))
    };
    if let Some(cause) = &available.failure {
        let advice = "mend it, or set `launch.device = \"cpu\"` to run without a GPU";
        return refusal("device", format!("NVIDIA's driver fails ({cause}); {advice}"));
    }
    if there == 0 {
        return match (launch.device, launch.backend) {
            (DeviceChoice::Cuda, _) => refusal("device", "no GPU is visible".into()),
            (_, Backend::Nccl) => refusal("backend", "NCCL needs GPUs, and none is in use".into()),
            _ => Ok(vec![Placement::default(); ranks.owned.len()]),
        };
    }
    if each > there {
        return refusal("gpus_per_process", format!("only {there} GPUs are visible"));
    }
    let is_confined = ranks.may_be_confined && there == ranks.owned.len() as u32 * each;
    let (first, count) =
        if is_confined { (ranks.owned.start, ranks.owned.len() as u32) } else { (0, ranks.total) };
    if count > there / each && launch.backend != Backend::Gloo {
        let message = format!(
            "{count} processes need {} GPUs, and {there} are visible; set `launch.backend = \
             \"gloo\"` to share them, or `launch.device = \"cpu\"`",
            count * each
        );
        return refusal("processes", message);
    }
    // A process can use one MIG instance only, and NCCL can't join two.
    let has_instances = names.iter().any(|name| name.starts_with("MIG-"));
    if has_instances && each > 1 {
        return refusal("gpus_per_process", "a process can use only one MIG instance".into());
    }
    let nccl = match launch.backend {
        Backend::Auto => world_size > 1 && !has_instances,
        chosen => chosen == Backend::Nccl,
    };
    let place = |rank: u32| {
        let start = (rank - first) % (there / each) * each;
        match has_instances {
            true => Placement { gpus: vec![0], visible: Some(names[start as usize].clone()), nccl },
            false => Placement { gpus: (start..start + each).collect(), visible: None, nccl },
        }
    };
    Ok(ranks.owned.clone().map(place).collect())
}

/// What a worker's environment needs for its place.
pub fn environment(
    placement: &Placement,
    is_deterministic: bool,
    is_one_machine: bool,
) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    let mut default = |name: &'static str, value: &str| {
        variables.extend(std::env::var_os(name).is_none().then(|| (name, value.to_owned())));
    };
    if is_deterministic && !placement.gpus.is_empty() {
        default("CUBLAS_WORKSPACE_CONFIG", ":4096:8");
    }
    if placement.nccl && is_one_machine {
        default("NCCL_SOCKET_IFNAME", "lo");
    }
    if placement.nccl {
        // c10d's watchdogs would end the process that is to save the checkpoint.
        let watchdogs = [
            "TORCH_NCCL_ASYNC_ERROR_HANDLING",
            "TORCH_NCCL_ENABLE_MONITORING",
            "TORCH_NCCL_RETHROW_CUDA_ERRORS",
            "TORCH_NCCL_DUMP_ON_TIMEOUT",
        ];
        variables.extend(watchdogs.map(|name| (name, "0".to_owned())));
    }
    variables.extend(placement.visible.clone().map(|name| ("CUDA_VISIBLE_DEVICES", name)));
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rank's devices by name, and the transport; or the key that is blamed.
    fn placed(names: &str, launch: &str, ranks: Option<LocalRanks>) -> String {
        let names: Vec<String> = names.split_whitespace().map(Into::into).collect();
        let available = Available { names: names.clone(), ..Available::default() };
        let launch: Launch = toml::from_str(launch).unwrap();
        let ranks = ranks.unwrap_or(LocalRanks::all(processes(&launch, &available)));
        let places = match assign(&launch, &available, &ranks, ranks.total) {
            Ok(places) => places,
            Err(invalid) => return invalid.key,
        };
        let name = |place: &Placement| {
            let own: Vec<_> = place.gpus.iter().map(|gpu| names[*gpu as usize].clone()).collect();
            place.visible.clone().unwrap_or(if own.is_empty() {
                "cpu".into()
            } else {
                own.join("+")
            })
        };
        let nccl = places[0].nccl.then(|| "nccl".to_owned());
        places.iter().map(name).chain(nccl).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ranks_get_the_visible_devices_in_order() {
        for (names, launch, expected) in [
            ("", "", "cpu"),
            ("", "processes = 2", "cpu cpu"),
            ("", "device = 'cuda'", "launch.device"),
            ("", "backend = 'nccl'", "launch.backend"),
            ("5 4", "", "5 4 nccl"),
            ("5 4", "processes = 1", "5"),
            ("5", "backend = 'nccl'", "5 nccl"),
            ("GPU-b GPU-a", "", "GPU-b GPU-a nccl"),
            ("5 4", "processes = 3", "launch.processes"),
            ("5 4", "processes = 3\nbackend = 'gloo'", "5 4 5"),
            ("0 1 2 3 4", "gpus_per_process = 2", "0+1 2+3 nccl"),
            ("0 1 2", "gpus_per_process = 2\nprocesses = 2", "launch.processes"),
            ("0", "gpus_per_process = 2", "launch.gpus_per_process"),
            ("MIG-b MIG-a", "", "MIG-b MIG-a"),
            ("MIG-b MIG-a", "gpus_per_process = 2", "launch.gpus_per_process"),
        ] {
            assert_eq!(placed(names, launch, None), expected, "{names}: {launch}");
        }
    }

    #[test]
    fn a_supervisor_of_one_rank_takes_that_ranks_device() {
        let third = |may_be_confined| Some(LocalRanks { owned: 2..3, total: 4, may_be_confined });
        assert_eq!(placed("4 5 6 7", "", third(false)), "6 nccl");
        assert_eq!(placed("4 5 6 7", "", third(true)), "6 nccl");
        assert_eq!(placed("6", "", third(true)), "6 nccl");
        assert_eq!(placed("6", "", third(false)), "launch.processes");
    }
}

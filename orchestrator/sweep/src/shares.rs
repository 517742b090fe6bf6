//! Shares a machine out among the trials that run at once, so that no two use the same core or GPU.

use std::{env, fs, thread};

use orchestrator_config::options::running::{DeviceChoice, Launch};

use orchestrator_os::allowed_cores;
use orchestrator_supervisor::devices;

#[derive(Clone, Debug)]
pub struct Machine {
    /// The hardware threads of one core are neighbours.
    cores: Vec<usize>,
    /// How many of them a container's quota lets this process keep busy.
    budget: usize,
    /// As `CUDA_VISIBLE_DEVICES` names them.
    gpus: Vec<String>,
}

/// All shares are of one size, so a trial's result doesn't depend on which it got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub cores: Vec<usize>,
    /// To be divided by `launch.processes`; where that is `auto`, each process's.
    pub threads: u32,
    pub gpus: Vec<String>,
}

impl Machine {
    pub fn find(launch: &Launch) -> Self {
        let first_sibling = |core: usize| {
            let path = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
            fs::read_to_string(path).ok()?.trim().split([',', '-']).next()?.parse::<usize>().ok()
        };
        let mut cores = allowed_cores();
        cores.sort_by_cached_key(|core| first_sibling(*core).unwrap_or(*core));
        let budget = thread::available_parallelism().map_or(1, Into::into);
        // Each trial checks its own part of the list against the driver's.
        let gpus = env::var("CUDA_VISIBLE_DEVICES")
            .map_or_else(|_| devices::available(launch).names, |list| visible(&list));
        Self { cores, budget, gpus }
    }

    /// `parallel` shares, or as many as the machine has room for, and then what it is short of.
    pub fn share_out(&self, parallel: usize, launch: &Launch) -> (Vec<Share>, Option<String>) {
        let processes = launch.processes.0.map(|count| count.get() as usize);
        let threads = launch.threads.0.map_or(1, |count| count.get() as usize);
        let gpus = if launch.device == DeviceChoice::Cpu { &[] } else { &self.gpus[..] };
        let needs = [
            ("cores", self.budget, processes.unwrap_or(1) * threads),
            ("GPUs", gpus.len(), processes.unwrap_or(1) * launch.gpus_per_process as usize),
        ];
        let (mut count, mut shortage) = (parallel, None);
        for (what, there, each) in needs.into_iter().filter(|(_, there, _)| *there > 0) {
            let room = (there / each).max(1);
            if room < count {
                count = room;
                shortage = Some(format!("{what}: there are {there}, and a trial takes {each}"));
            }
        }
        // `auto` starts a process on each of a share's GPUs.
        let by_gpus = (gpus.len() / count / launch.gpus_per_process as usize).max(1);
        let implied = if processes.is_none() { by_gpus } else { 1 };
        let share = |index| Share {
            cores: part(&self.cores, index, count),
            threads: (self.budget / count / implied).max(1) as u32,
            gpus: part(gpus, index, count),
        };
        ((0..count).map(share).collect(), shortage)
    }
}

fn part<T: Clone>(all: &[T], index: usize, count: usize) -> Vec<T> {
    let size = all.len() / count;
    all[index * size..][..size].to_vec()
}

/// CUDA reads the list up to its first entry that names no device, such as -1.
fn visible(list: &str) -> Vec<String> {
    let names = list.split(',').map(str::trim);
    names.take_while(|name| !name.is_empty() && !name.starts_with('-')).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(gpus: &str, budget: usize, parallel: usize, launch: &str) -> Vec<Share> {
        let machine = Machine { cores: (10..18).collect(), budget, gpus: visible(gpus) };
        let (shares, shortage) = machine.share_out(parallel, &toml::from_str(launch).unwrap());
        assert_eq!(shortage.is_some(), shares.len() < parallel);
        shares
    }

    #[test]
    fn cores_are_split_evenly_and_threads_keep_within_a_quota() {
        let cores = |shares: Vec<Share>| {
            shares.into_iter().map(|share| (share.cores, share.threads)).collect::<Vec<_>>()
        };
        assert_eq!(
            cores(shares("", 8, 3, "")),
            [(vec![10, 11], 2), (vec![12, 13], 2), (vec![14, 15], 2)]
        );
        let halves = |threads| [(vec![10, 11, 12, 13], threads), (vec![14, 15, 16, 17], threads)];
        assert_eq!(cores(shares("", 2, 5, "")), halves(1));
        assert_eq!(cores(shares("", 8, 8, "processes = 2\nthreads = 2")), halves(4));
        assert_eq!(shares("", 8, 2, "processes = 16").len(), 1);
    }

    #[test]
    fn the_processes_that_gpus_imply_divide_a_trials_threads() {
        let threads = |parallel, launch| shares("0,1,2,3", 8, parallel, launch)[0].threads;
        assert_eq!(threads(1, ""), 2);
        assert_eq!(threads(2, ""), 2);
        assert_eq!(threads(1, "gpus_per_process = 2"), 4);
        assert_eq!(threads(1, "processes = 2"), 8);
        assert_eq!(threads(1, "device = 'cpu'"), 8);
    }

    #[test]
    fn gpus_keep_their_names_and_order_and_are_never_shared() {
        let gpus = |list, parallel, launch| {
            let shares = shares(list, 8, parallel, launch);
            shares.iter().map(|share| share.gpus.join(",")).collect::<Vec<_>>()
        };
        assert_eq!(gpus("5,4,GPU-ab12, MIG-cd34", 2, ""), ["5,4", "GPU-ab12,MIG-cd34"]);
        assert_eq!(gpus("0,1,2", 8, ""), ["0", "1", "2"]);
        assert_eq!(gpus("0,1,2,3,4", 4, "processes = 2"), ["0,1", "2,3"]);
        assert_eq!(gpus("0,1,2,3", 4, "gpus_per_process = 2"), ["0,1", "2,3"]);
        assert_eq!(gpus("0,-1,2", 2, ""), ["0"]);
        assert_eq!(gpus("0", 2, "device = 'cpu'"), ["", ""]);
        assert_eq!(gpus("", 2, ""), ["", ""]);
    }
}

//! `CUDA_VISIBLE_DEVICES`, read as CUDA reads it.

use std::collections::BTreeSet;

use orchestrator_config::options::running::{DeviceChoice, Launch};

use super::inventory::{Gpu, installed};

/// The GPUs that a run may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Available {
    /// In CUDA's order, each as `CUDA_VISIBLE_DEVICES` would name it.
    pub names: Vec<String>,
    /// Of the machine's GPUs, each model once.
    pub models: Vec<String>,
    /// Why there are fewer than the user may expect.
    pub shortfall: Option<String>,
    /// What a driver that is there but fails has said.
    pub failure: Option<String>,
}

pub fn available(launch: &Launch) -> Available {
    let variable = std::env::var_os("CUDA_VISIBLE_DEVICES");
    let variable = variable.as_ref().map(|list| list.to_string_lossy());
    let hides_all =
        variable.as_deref().is_some_and(|list| list.is_empty() || list.starts_with('-'));
    if launch.device == DeviceChoice::Cpu || hides_all {
        return Available::default();
    }
    match installed() {
        Ok(gpus) => {
            let models = BTreeSet::from_iter(gpus.iter().map(|gpu| gpu.model.clone()));
            Available { models: Vec::from_iter(models), ..visible(&gpus, variable.as_deref()) }
        }
        Err(cause) => Available { failure: Some(cause), ..Available::default() },
    }
}

/// Whether a run that doesn't choose its device would use CUDA.
pub fn any_visible() -> bool {
    !available(&Launch::default()).names.is_empty()
}

fn visible(installed: &[Gpu], variable: Option<&str>) -> Available {
    let Some(list) = variable else {
        let names =
            installed.iter().enumerate().flat_map(|(index, gpu)| match &gpu.instances[..] {
                [] => vec![index.to_string()],
                instances => instances.to_vec(),
            });
        return Available { names: names.collect(), ..Available::default() };
    };
    let (mut available, mut seen) = (Available::default(), Vec::new());
    for name in list.split(',').map(str::trim) {
        // These two are the usual ways to end the list on purpose.
        if name.is_empty() || name.starts_with('-') {
            break;
        }
        match identify(installed, name) {
            Some(uuid) if seen.contains(&uuid) => {
                let cause = format!("CUDA_VISIBLE_DEVICES names `{name}` twice, which hides all");
                return Available { shortfall: Some(cause), ..Available::default() };
            }
            Some(uuid) => seen.push(uuid),
            None => {
                available.shortfall = Some(format!(
                    "`{name}` in CUDA_VISIBLE_DEVICES is not one of this machine's {} GPUs, so the \
                     list ends before it",
                    installed.len()
                ));
                break;
            }
        }
        available.names.push(name.to_owned());
    }
    available
}

/// The UUID of the one device that `name` stands for.
fn identify<'a>(installed: &'a [Gpu], name: &'a str) -> Option<&'a str> {
    if let Ok(index) = name.parse::<usize>() {
        return installed.get(index).map(|gpu| gpu.uuid.as_str());
    }
    // `MIG-GPU-…/1/0` is the older spelling, whose numbers the listing doesn't give.
    if let Some((parent, _)) = name.strip_prefix("MIG-").and_then(|rest| rest.split_once('/')) {
        let is_split = |gpu: &Gpu| gpu.uuid.starts_with(parent) && !gpu.instances.is_empty();
        return installed.iter().any(is_split).then_some(name);
    }
    let uuids = installed.iter().flat_map(|gpu| gpu.instances.iter().chain([&gpu.uuid]));
    let mut matching = uuids.filter(|uuid| name.len() > "GPU-".len() && uuid.starts_with(name));
    matching.next().filter(|_| matching.next().is_none()).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::super::inventory::parse;
    use super::*;

    const LISTING: &str = "\
GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-aa01-0000)
GPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-aa02-1111)
GPU 2: NVIDIA A100-SXM4-40GB (UUID: GPU-bb03-2222)
  MIG 3g.20gb     Device  0: (UUID: MIG-cc04-3333)
  MIG 3g.20gb     Device  1: (UUID: MIG-dd05-4444)
";

    #[test]
    fn every_form_of_the_variable_gives_its_devices_in_its_order() {
        let gpus = parse(LISTING);
        assert_eq!(gpus[2].model, "NVIDIA A100-SXM4-40GB");
        for (variable, names, is_short) in [
            (None, "0 1 MIG-cc04-3333 MIG-dd05-4444", false),
            (Some(""), "", false),
            (Some("-1"), "", false),
            (Some("1,0"), "1 0", false),
            (Some(" 1 , 0,"), "1 0", false),
            (Some("1,-1,0"), "1", false),
            (Some("1,7,0"), "1", true),
            (Some("NoDevFiles"), "", true),
            (Some("0,1,0"), "", true),
            (Some("0,GPU-aa01"), "", true),
            (Some("GPU-aa02-1111,GPU-aa01"), "GPU-aa02-1111 GPU-aa01", false),
            (Some("GPU-aa0"), "", true),
            (Some("GPU-"), "", true),
            (Some("MIG-dd05-4444,MIG-cc04"), "MIG-dd05-4444 MIG-cc04", false),
            (Some("MIG-GPU-bb03-2222/1/0"), "MIG-GPU-bb03-2222/1/0", false),
            (Some("MIG-GPU-aa01-0000/1/0"), "", true),
        ] {
            let found = visible(&gpus, variable);
            assert_eq!(found.names.join(" "), names, "{variable:?}");
            assert_eq!(found.shortfall.is_some(), is_short, "{variable:?}");
        }
    }
}

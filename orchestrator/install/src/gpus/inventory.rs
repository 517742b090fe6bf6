//! The machine's GPUs, as the driver's own tool lists them. That creates no CUDA context, and a
//! driver in trouble can't take the supervisor down.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub model: String,
    pub uuid: String,
    /// The UUIDs of the MIG instances that it is split into.
    pub instances: Vec<String>,
}

/// All of them, whatever `CUDA_VISIBLE_DEVICES` says. Having no driver is no error.
pub fn installed() -> Result<Vec<Gpu>, String> {
    match Command::new("nvidia-smi").arg("-L").stdin(Stdio::null()).output() {
        Ok(output) => {
            let text = String::from_utf8_lossy(&output.stdout);
            let gpus = parse(&text);
            if output.status.success() || !gpus.is_empty() {
                return Ok(gpus);
            }
            let said = format!("{text}\n{}", String::from_utf8_lossy(&output.stderr));
            Err(format!(
                "`nvidia-smi -L` says: {}",
                said.trim().lines().next().unwrap_or("nothing")
            ))
        }
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(format!("can't run nvidia-smi: {error}"))
        }
        Err(_) if Path::new("/dev/nvidiactl").exists() => {
            Err("there is an NVIDIA driver, but its nvidia-smi is not on the PATH".into())
        }
        Err(_) => Ok(Vec::new()),
    }
}

pub(super) fn parse(listing: &str) -> Vec<Gpu> {
    let mut gpus = Vec::<Gpu>::new();
    for line in listing.lines() {
        let Some((head, uuid)) = line.trim().rsplit_once("(UUID: ") else { continue };
        let uuid = uuid.trim_end_matches(')').to_owned();
        match (head.starts_with("MIG"), gpus.last_mut()) {
            (true, Some(gpu)) => gpu.instances.push(uuid),
            _ => {
                let model = head.split_once(':').map_or(head, |(_, model)| model).trim().to_owned();
                gpus.push(Gpu { model, uuid, instances: Vec::new() });
            }
        }
    }
    gpus
}

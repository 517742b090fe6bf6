//! What was found, what is missing, and how to mend it. It fetches and builds nothing.

mod dry_run;
mod finding;

use std::process::Command;

use orchestrator_config::options::parts::{FIRST_PARTY_HANDLERS, FIRST_PARTY_MODELS};
use orchestrator_config::options::running::Launch;

use self::dry_run::{collective, libraries_load};
pub use self::finding::{Check, Verdict};
use self::finding::{Finding, SET_UP, check};
use crate::error::StartError;
use crate::gpus::{self, Available};
use crate::home::{Home, WORKER};
use crate::installation::Installation;
use crate::libtorch::{CUDA_VERSION, Libtorch, VARIABLE, VERSION};
use crate::setup::{default_python, nccl_library, own_pytorch};
use crate::tool::{Host, output_of};

/// The first that runs CUDA 13.
const OLDEST_DRIVER: u32 = 580;

pub fn examine(host: &mut dyn Host) -> Result<Vec<Check>, StartError> {
    let (home, gpus) = (Home::find()?, gpus::available(&Launch::default()));
    let cuda = !gpus.names.is_empty();
    let if_driver_fails = if gpus.failure.is_some() { Verdict::Problem } else { Verdict::Warning };
    let mut checks = vec![
        check("programs", Verdict::Problem, programs(&home)),
        check("driver", if_driver_fails, driver(host)?),
        check("devices", Verdict::Warning, visible(&gpus)),
    ];
    let own = own_pytorch(host, &home, cuda)?;
    let libtorch = own.map_or_else(|| libtorch(&home, cuda), Ok);
    checks.push(check("libtorch", Verdict::Problem, libtorch.clone().map(describe)));
    if let Ok(libtorch) = libtorch {
        let nccl = cuda.then(|| nccl_library(&home, &libtorch)).transpose()?;
        let installation = Installation { home, libtorch, nccl, python: None };
        checks.push(check("libraries", Verdict::Problem, libraries_load(host, &installation)?));
        if checks.iter().all(|check| check.status != Verdict::Problem) {
            let finding = collective(host, &installation, &gpus.names)?;
            checks.push(check("collective", Verdict::Problem, finding));
        }
        checks.push(check("compilers", Verdict::Warning, compilers(host, &installation)?));
    } else {
        let pip = output_of(host, Command::new(default_python()).args(["-m", "pip", "--version"]))?;
        let fix =
            "install Python with pip, which fetches libtorch (on Debian: apt install python3-pip)";
        checks.push(check("pip", Verdict::Warning, pip.map_err(|cause| (cause, fix.into()))));
    }
    Ok(checks)
}

fn programs(home: &Home) -> Finding {
    let plugins = FIRST_PARTY_MODELS.iter().chain(FIRST_PARTY_HANDLERS);
    let plugins = plugins.map(|name| format!("liborchestrator_{name}.so"));
    let parts = plugins.chain([WORKER, "orchestrator-observer"].map(Into::into));
    let (missing, shown) =
        (Vec::from_iter(parts.filter(|name| home.part(name).is_err())), home.folder.display());
    match missing.is_empty() {
        true => Ok(format!("version {} in {shown}", env!("CARGO_PKG_VERSION"))),
        false => Err((format!("{shown} lacks {}", missing.join(", ")), home.repair().into())),
    }
}

fn visible(gpus: &Available) -> Finding {
    let installed = gpus::installed().unwrap_or_default();
    let models = Vec::from_iter(installed.into_iter().map(|gpu| gpu.model)).join(", ");
    let found = match (gpus.names.join(", ").as_str(), models.as_str()) {
        _ if gpus.failure.is_some() => "none can be listed".to_owned(),
        (_, "") => "no GPU; runs use the CPU".to_owned(),
        ("", _) => format!("CUDA_VISIBLE_DEVICES hides {models}; runs use the CPU"),
        (names, _) => format!("{models}; visible: {names}"),
    };
    match gpus.shortfall.as_ref().filter(|_| !models.is_empty()) {
        Some(cause) => Err((format!("{found} ({cause})"), "correct CUDA_VISIBLE_DEVICES".into())),
        None => Ok(found),
    }
}

fn libtorch(home: &Home, cuda: bool) -> Result<Libtorch, (String, String)> {
    let Some(given) = Libtorch::given() else {
        let (kind, cache) = (if cuda { " for CUDA" } else { "" }, home.cache.display());
        let absent = format!("there is no libtorch {VERSION}{kind} in {cache}");
        return Libtorch::at_hand(home, cuda).ok_or((absent, SET_UP.into()));
    };
    let fitting = given.and_then(|given| {
        let mismatch =
            given.mismatch(false).or((cuda && !given.cuda).then(|| "has no CUDA".into()));
        let it = format!("the libtorch in {} ({VARIABLE})", given.path.display());
        mismatch.map_or(Ok(given), |mismatch| Err(format!("{it} {mismatch}")))
    });
    fitting.map_err(|cause| (cause, format!("correct {VARIABLE}, or unset it and {SET_UP}")))
}

fn describe(Libtorch { path, cuda, .. }: Libtorch) -> String {
    format!("{VERSION} for {}, in {}", if cuda { "CUDA" } else { "the CPU" }, path.display())
}

fn driver(host: &mut dyn Host) -> Result<Finding, StartError> {
    let query = ["--query-gpu=driver_version", "--format=csv,noheader"];
    let said = match gpus::installed() {
        Ok(gpus) if gpus.is_empty() => return Ok(Ok("no NVIDIA driver".into())),
        Ok(_) => output_of(host, Command::new("nvidia-smi").args(query))?,
        Err(cause) => Err(cause),
    };
    let finding = said.and_then(|said| {
        let version = said.lines().next().unwrap_or_default();
        match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
            Some(..OLDEST_DRIVER) => Err(format!("{version} is too old for CUDA {CUDA_VERSION}")),
            _ => Ok(format!("NVIDIA {version}")),
        }
    });
    let fix = format!("install NVIDIA's driver {OLDEST_DRIVER} or later, with its nvidia-smi");
    Ok(finding.map_err(|cause| (cause, fix)))
}

fn compilers(host: &mut dyn Host, installation: &Installation) -> Result<Finding, StartError> {
    let needs = |cause: String| format!("{cause}, so no plugin crate can be built");
    if installation.home.sources().is_err() || installation.tch_folder().is_none() {
        let cause = "the plugin API or libtch.a is missing".into();
        return Ok(Err((needs(cause), "install with `make install`".into())));
    }
    let mut versions = Vec::new();
    for (program, fix) in [
        ("cargo", "install Rust, with rustup"),
        ("g++", "install g++ (on Debian: apt install g++)"),
    ] {
        match output_of(host, Command::new(program).arg("--version"))? {
            Ok(said) => versions.extend(said.lines().next().map(String::from)),
            Err(cause) => return Ok(Err((needs(cause), fix.into()))),
        }
    }
    Ok(Ok(versions.join("; ")))
}

//! What was found, what is missing, and how to mend it. It fetches and builds nothing.

mod trial;

use std::process::Command;

use orchestrator_config::options::parts::{FIRST_PARTY_HANDLERS, FIRST_PARTY_MODELS};
use orchestrator_config::options::running::Launch;
use serde::Serialize;

use super::home::{Home, WORKER};
use super::libtorch::{CUDA_VERSION, Libtorch, VARIABLE, VERSION};
use super::setup::{PYTHON, nccl_library};
use super::tool::Interrupted;
use super::{Installation, Setback};
use crate::{Supervisor, devices};

/// The first that runs CUDA 13.
const OLDEST_DRIVER: u32 = 580;
const SET_UP: &str = "run `orchestrator setup`";

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Verdict,
    pub found: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Runs of first-party plugins work all the same.
    Warning,
    Problem,
}

/// What was found; or that, and the fix.
type Finding = Result<String, (String, String)>;

fn check(name: &'static str, otherwise: Verdict, finding: Finding) -> Check {
    match finding {
        Ok(found) => Check { name, status: Verdict::Ok, found, fix: None },
        Err((found, fix)) => Check { name, status: otherwise, found, fix: Some(fix) },
    }
}

pub fn examine(supervisor: &mut Supervisor) -> Result<Vec<Check>, Setback> {
    let (home, gpus) = (Home::find()?, devices::available(&Launch::default()));
    let cuda = !gpus.names.is_empty();
    let mut checks = vec![
        check("programs", Verdict::Problem, programs(&home)),
        check("driver", Verdict::Warning, supervisor.driver()?),
        check("devices", Verdict::Warning, visible(&gpus)),
    ];
    let libtorch = libtorch(&home, cuda);
    checks.push(check("libtorch", Verdict::Problem, libtorch.clone().map(describe)));
    if let Ok(libtorch) = libtorch {
        let nccl = cuda.then(|| nccl_library(&home, &libtorch)).transpose()?;
        let installation = Installation { home, libtorch, nccl };
        checks.push(check(
            "libraries",
            Verdict::Problem,
            supervisor.libraries_load(&installation)?,
        ));
        if checks.iter().all(|check| check.status != Verdict::Problem) {
            let finding = supervisor.collective(&installation, &gpus.names)?;
            checks.push(check("collective", Verdict::Problem, finding));
        }
        checks.push(check("compilers", Verdict::Warning, supervisor.compilers(&installation)?));
    } else {
        let pip = supervisor.output_of(Command::new(PYTHON).args(["-m", "pip", "--version"]))?;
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

fn visible(gpus: &devices::Available) -> Finding {
    let installed = devices::installed().unwrap_or_default();
    let models = Vec::from_iter(installed.into_iter().map(|gpu| gpu.model)).join(", ");
    let found = match (gpus.names.join(", ").as_str(), models.as_str()) {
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
        let misfit = given.misfit(false).or((cuda && !given.cuda).then(|| "has no CUDA".into()));
        let it = format!("the libtorch in {} ({VARIABLE})", given.path.display());
        misfit.map_or(Ok(given), |misfit| Err(format!("{it} {misfit}")))
    });
    fitting.map_err(|cause| (cause, format!("correct {VARIABLE}, or unset it and {SET_UP}")))
}

fn describe(Libtorch { path, cuda, .. }: Libtorch) -> String {
    format!("{VERSION} for {}, in {}", if cuda { "CUDA" } else { "the CPU" }, path.display())
}

impl Supervisor<'_> {
    fn driver(&mut self) -> Result<Finding, Interrupted> {
        let query = ["--query-gpu=driver_version", "--format=csv,noheader"];
        let said = match devices::installed() {
            Ok(gpus) if gpus.is_empty() => return Ok(Ok("no NVIDIA driver".into())),
            Ok(_) => self.output_of(Command::new("nvidia-smi").args(query))?,
            Err(cause) => Err(cause),
        };
        let finding = said.and_then(|said| {
            let version = said.lines().next().unwrap_or_default();
            match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
                Some(..OLDEST_DRIVER) => {
                    Err(format!("{version} is too old for CUDA {CUDA_VERSION}"))
                }
                _ => Ok(format!("NVIDIA {version}")),
            }
        });
        let fix = format!("install NVIDIA's driver {OLDEST_DRIVER} or later, with its nvidia-smi");
        Ok(finding.map_err(|cause| (cause, fix)))
    }

    fn compilers(&mut self, installation: &Installation) -> Result<Finding, Interrupted> {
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
            match self.output_of(Command::new(program).arg("--version"))? {
                Ok(said) => versions.extend(said.lines().next().map(String::from)),
                Err(cause) => return Ok(Err((needs(cause), fix.into()))),
            }
        }
        Ok(Ok(versions.join("; ")))
    }
}

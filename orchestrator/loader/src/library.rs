//! Opening a library, and checking it before anything in it is called.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
use orchestrator_abi::{self as abi, Growing, kind};
use orchestrator_vocabulary::{listing, unknown_name};

use crate::libtorch::{check_libtorch, dotted};
use crate::services::{self, InUse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Model,
    Handler,
    Dataset,
    Optimizer,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Handler => "handler",
            Self::Dataset => "dataset",
            Self::Optimizer => "optimizer",
        }
    }

    fn includes(self, code: u32) -> bool {
        match self {
            Self::Model => code == kind::MODEL,
            Self::Handler => code == kind::HANDLER || code == kind::BACKGROUND_HANDLER,
            Self::Dataset => code == kind::DATASET,
            Self::Optimizer => code == kind::OPTIMIZER,
        }
    }
}

/// A plugin of a library that stays loaded until the process ends.
#[derive(Clone, Copy)]
pub struct Plugin {
    pub(crate) raw: abi::Plugin,
    pub(crate) kind: Kind,
}

// SAFETY: a descriptor is constant.
unsafe impl Send for Plugin {}
// SAFETY: as above.
unsafe impl Sync for Plugin {}

impl Plugin {
    pub fn name(&self) -> &'static str {
        // SAFETY: the name is a constant of the library.
        unsafe { self.raw.name.as_str() }
    }

    pub fn is_background(&self) -> bool {
        self.raw.kind == kind::BACKGROUND_HANDLER
    }
}

/// Finds the plugin called `name` in the library at `path`. Without a name, the library's only one
/// of that kind will do, or else the one called `table`.
///
/// `libtorch` is the version in this process, if it has one.
pub fn load(
    path: &Path,
    kind: Kind,
    name: Option<&str>,
    table: &str,
    libtorch: Option<[u32; 3]>,
) -> Result<Plugin, String> {
    let refuse = |problem: String| format!("{} {problem}", path.display());
    let library = open(path, libtorch).map_err(refuse)?;
    let fitting: Vec<_> = plugins_of(&library)
        .map_err(refuse)?
        .into_iter()
        .filter(|raw| kind.includes(raw.kind))
        .map(|raw| Plugin { raw, kind })
        .collect();
    let names: Vec<_> = fitting.iter().map(Plugin::name).collect();
    let what = kind.name();
    let named = |name| fitting.iter().find(|plugin| plugin.name() == name).copied();
    let plugin = match (name, fitting.as_slice()) {
        (_, []) => Err(format!("holds no {what}")),
        (Some(name), _) => {
            named(name).ok_or_else(|| format!("lacks it: {}", unknown_name(what, name, &names)))
        }
        (None, [only]) => Ok(*only),
        (None, _) => named(table).ok_or_else(|| {
            format!("holds several {what}s; pick one with `type`: {}", listing(&names))
        }),
    };
    let plugin = plugin.map_err(refuse)?;
    attach_once(&library, plugin.name());
    Ok(plugin)
}

fn plugins_of(library: &abi::Library) -> Result<Vec<abi::Plugin>, String> {
    let count = if library.plugins.is_null() { 0 } else { library.plugin_count as usize };
    let read = |index| {
        // SAFETY: `open` checked that this is a descriptor of our major version.
        let plugin = unsafe { abi::Plugin::read(*library.plugins.add(index)) };
        plugin.ok_or_else(|| {
            format!("lists a plugin, number {index}, that is null or lacks its `size`")
        })
    };
    (0..count).map(read).collect()
}

/// The size that a 64-bit ELF file's header implies: its table of sections comes last.
fn promised_size(mut file: &File) -> Option<u64> {
    let mut header = [0; 64];
    file.read_exact(&mut header).ok().filter(|()| header.starts_with(b"\x7fELF\x02\x01"))?;
    let table = u64::from_le_bytes(header[40..48].try_into().ok()?);
    let [each, count] = [58, 60].map(|at| u16::from_le_bytes([header[at], header[at + 1]]));
    Some(table.saturating_add(u64::from(each) * u64::from(count)))
}

fn open(path: &Path, libtorch: Option<[u32; 3]>) -> Result<abi::Library, String> {
    // The dynamic linker would map the missing part, and die of SIGBUS.
    if let Ok(file) = File::open(path)
        && let Some((promised, found)) = promised_size(&file).zip(file.metadata().ok())
        && found.len() < promised
    {
        return Err(format!("is cut short: it has {} of its {promised} bytes", found.len()));
    }
    // SAFETY: running a library's initialisers is what naming it as a plugin asks for. RTLD_NOW
    // finds a missing symbol here and not in the middle of the night.
    let library =
        unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            let cause = cause.trim_start_matches(&format!("{}: ", path.display())).to_owned();
            let needs_libtorch = cause.contains("_ZN2at") || cause.contains("_ZN3c10");
            let hint = if needs_libtorch {
                "; it was probably built for another libtorch, so rebuild it"
            } else {
                ""
            };
            format!("can't be loaded as a library: {cause}{hint}")
        })?;
    // Unloading would pull the code from under the plugin's threads and thread-local destructors.
    let library = Box::leak(Box::new(library));
    // SAFETY: by the ABI, a symbol of this name is a `Library`.
    let symbol = unsafe { library.get::<*const abi::Library>(abi::SYMBOL) };
    let raw = *symbol.map_err(|_| {
        format!("is not a plugin: it exports no `{}`; is the `export!` macro missing?", abi::SYMBOL)
    })?;
    // SAFETY: these fields lead the descriptor in every version.
    let (size, major, minor, built_for) =
        unsafe { ((*raw).size, (*raw).major, (*raw).minor, (*raw).libtorch) };
    if major != abi::MAJOR {
        let ours = format!("{}.{}", abi::MAJOR, abi::MINOR);
        return Err(format!(
            "was built for plugin API {major}.{minor}, and this orchestrator has {ours}"
        ));
    }
    if let Some(ours) = libtorch.filter(|ours| built_for != [0; 3] && built_for != *ours) {
        let [theirs, ours] = [built_for, ours].map(dotted);
        return Err(format!(
            "was built for libtorch {theirs}, and this orchestrator uses {ours}; rebuild it"
        ));
    }
    libtorch.map(check_libtorch).transpose().map_err(|why| format!("can't be used: {why}"))?;
    // SAFETY: its version is checked, and the library is never unloaded.
    unsafe { abi::Library::read(raw) }
        .ok_or_else(|| format!("has a descriptor of only {size} bytes"))
}

fn attach_once(library: &abi::Library, name: &'static str) {
    // By the address of each library's list of plugins.
    static ATTACHED: Mutex<BTreeMap<usize, &InUse>> = Mutex::new(BTreeMap::new());
    let mut attached = ATTACHED.lock().unwrap_or_else(PoisonError::into_inner);
    let in_use = attached.entry(library.plugins.addr()).or_insert_with(|| {
        let in_use = Box::leak(Box::new(Mutex::new([name].into())));
        if let Some(attach) = library.attach {
            // SAFETY: the host is leaked, so it lives as long as the process.
            unsafe { attach(services::host(in_use)) };
        }
        in_use
    });
    in_use.lock().unwrap_or_else(PoisonError::into_inner).insert(name);
}

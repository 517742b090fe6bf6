//! Checking the libtorch that is really in this process. A library path, a preloaded library or a
//! plugin can bring in another than the one that the supervisor chose.

use std::collections::BTreeSet;
use std::fs;

use libloading::os::unix::Library;

/// Refuses a second copy, and any but the `expected` version.
pub fn check_libtorch(expected: [u32; 3]) -> Result<(), String> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let is_libtorch =
        |path: &&str| path.rsplit('/').next().is_some_and(|name| name.starts_with("libtorch_cpu"));
    let copies = Vec::from_iter(paths.filter(is_libtorch).collect::<BTreeSet<_>>());
    let found = copies.first().and_then(|path| version_of(path));
    match copies[..] {
        [_, _, ..] => Err(format!(
            "there are several copies of libtorch in the worker, whose tensors don't mix: {}",
            copies.join(" and ")
        )),
        [path] if found != Some(expected) => Err(format!(
            "the worker has loaded {path}, whose version is {}, and this orchestrator needs {}",
            found.map_or("unknown".into(), dotted),
            dotted(expected)
        )),
        _ => Ok(()),
    }
}

pub(crate) fn dotted([major, minor, patch]: [u32; 3]) -> String {
    format!("{major}.{minor}.{patch}")
}

/// A preloaded library's comes first. Python loads libtorch without making its symbols global.
fn version_of(loaded: &str) -> Option<[u32; 3]> {
    // SAFETY: this is the function's signature in libtorch's stable C interface, and it only
    // returns a constant.
    let ask = |library: Library| unsafe {
        Some(library.get::<extern "C" fn() -> u64>("aoti_torch_abi_version").ok()?())
    };
    // SAFETY: it is loaded already, so no code runs.
    let version = ask(Library::this()).or_else(|| ask(unsafe { Library::new(loaded) }.ok()?))?;
    let [major, minor, patch, ..] = version.to_be_bytes();
    Some([major, minor, patch].map(u32::from))
}

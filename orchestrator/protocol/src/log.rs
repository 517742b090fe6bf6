//! How much is logged.

/// By the numbers that plugins use.
pub const LEVEL_NAMES: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];

/// The most verbose level that `RUST_LOG` names, or else `info`.
pub fn wanted_level() -> u32 {
    let directives = std::env::var("RUST_LOG").unwrap_or_default().to_lowercase();
    let level = |word: &str| {
        (0..).zip(LEVEL_NAMES).find(|(_, name)| *name == word.trim()).map(|(level, _)| level)
    };
    directives.split([',', '=']).filter_map(level).max().unwrap_or(3)
}

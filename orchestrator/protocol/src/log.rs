//! How much is logged.

use tracing_subscriber::filter::{LevelFilter, Targets};

/// By the numbers that plugins use.
pub const LEVEL_NAMES: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];

/// The most verbose level that `RUST_LOG` names, or else `info`.
pub fn wanted_level() -> u32 {
    let level = most_verbose(&std::env::var("RUST_LOG").unwrap_or_default()).to_string();
    LEVEL_NAMES.iter().take_while(|name| **name != level).count() as u32
}

fn most_verbose(directives: &str) -> LevelFilter {
    let directives = directives.to_lowercase().replace(' ', "");
    // `Targets` would read a bare target, which is often meant for another program, as `trace`.
    let names_a_level = |directive: &&str| {
        directive.rsplit('=').next().is_some_and(|last| LEVEL_NAMES.contains(&last))
    };
    let level = |directive: &str| {
        let targets: Targets = directive.parse().ok()?;
        targets.iter().map(|(_, level)| level).chain(targets.default_level()).max()
    };
    directives.split(',').filter(names_a_level).filter_map(level).max().unwrap_or(LevelFilter::INFO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_verbose_level_that_is_named_wins() {
        for (directives, level) in [
            ("", "info"),
            ("off", "off"),
            ("WARN", "warn"),
            ("error, mine = debug,other=warn", "debug"),
            ("mine=error,trace", "trace"),
            ("mine", "info"),
            ("mine,other=loud,error", "error"),
        ] {
            assert_eq!(most_verbose(directives).to_string(), level, "{directives}");
        }
    }
}

//! What a new crate holds.

use std::f64::consts::TAU;

use super::Kind;

const PLACEHOLDER: &str = "PLUGIN_NAME";
const API_VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));
const IGNORED: &str = "/.cargo/config.toml\n/runs/\n/target/\n";

const FIRST_PARTY_MODEL: &str = "[model]\ntype = \"mlp\"\nhidden = [32]\n";
const TABLE: &str = "[data]\ntarget = \"ring\"\ntrain = { path = \"rings.csv\" }\n";
const ADAM: &str = "[optimizers.adam]\nlr = 0.01\n";

pub fn all(kind: Kind, name: &str) -> Vec<(&'static str, String)> {
    let source = match kind {
        Kind::Model => include_str!("../../templates/model.rs.in"),
        Kind::Handler => include_str!("../../templates/handler.rs.in"),
        Kind::Dataset => include_str!("../../templates/dataset.rs.in"),
        Kind::Optimizer => include_str!("../../templates/optimizer.rs.in"),
    };
    let mut files = vec![
        ("Cargo.toml", manifest(name)),
        ("src/lib.rs", source.replace(PLACEHOLDER, name)),
        ("experiment.toml", experiment(kind, name)),
        (".gitignore", IGNORED.into()),
    ];
    files.extend((kind != Kind::Dataset).then(|| ("rings.csv", rings())));
    files
}

fn manifest(name: &str) -> String {
    format!(
        r#"[package]
name = "{name}"
version = "0.1.0"
edition = "2024"
publish = false

[lib]
crate-type = ["cdylib"]

[dependencies]
# The installed copy. `orchestrator check experiment.toml` tells cargo where it is on this machine.
orchestrator-plugin = {{ version = "{API_VERSION}", registry = "orchestrator" }}
serde = {{ version = "1", features = ["derive"] }}

# It stands alone, also inside another workspace's folder.
[workspace]
"#
    )
}

fn experiment(kind: Kind, name: &str) -> String {
    let own = |table: &str, keys: &str| {
        format!("[{table}]\nplugin = \".\" # this crate, which the orchestrator builds\n{keys}\n")
    };
    let [mut model, mut data, mut rest] = [FIRST_PARTY_MODEL, TABLE, ADAM].map(String::from);
    match kind {
        Kind::Model => model = own("model", "hidden = 32"),
        Kind::Dataset => data = own("data.train", "samples = 600"),
        Kind::Optimizer => rest = own(&format!("optimizers.{name}"), "lr = 0.01\nmomentum = 0.9"),
        Kind::Handler => {
            rest += &format!("\n{}", own(&format!("handlers.{name}"), "below = 0.2\ntimes = 2"))
        }
    }
    format!(
        r#"name = "{name}"

{model}
{data}
[data.valid]
fraction = 0.2

[training]
epochs = 20
batch_size = 32

[losses.cross_entropy]
[metrics.accuracy]

{rest}"#
    )
}

/// Points on three rings, which no straight line can tell apart.
fn rings() -> String {
    let rows = (0..600).map(|index| {
        let ring = index % 3;
        let radius = f64::from(ring) + 0.5 + 0.2 * f64::from(index * 7).sin();
        let (sin, cos) = (TAU * f64::from(index) / 600.0).sin_cos();
        format!("{:.3},{:.3},{ring}\n", radius * cos, radius * sin)
    });
    format!("x,y,ring\n{}", String::from_iter(rows))
}

//! What a new crate, or a new folder in Python, holds.

use std::f64::consts::TAU;

use super::Kind;

const PLACEHOLDER: &str = "PLUGIN_NAME";
/// Of the crates in `plugin-api`.
const API_VERSION: &str = "0.1";
const IGNORED: &str = "/.cargo/config.toml\n/runs/\n/target/\n";

const FIRST_PARTY_MODEL: &str = "[model]\ntype = \"mlp\"\nhidden = [32]\n";
const TABLE: &str = "[data]\ntarget = \"ring\"\ntrain = { path = \"rings.csv\" }\n";
const ADAM: &str = "[optimizers.adam]\nlr = 0.01\n";

/// The source comes first.
pub type Files = Vec<(&'static str, String)>;

pub fn in_python(kind: Kind, name: &str) -> Files {
    let (file, class, source) = match kind {
        Kind::Model => ("model.py", "Net", include_str!("../../templates/model.py")),
        Kind::Handler => ("handler.py", "StopWhenGood", include_str!("../../templates/handler.py")),
        Kind::Dataset => ("dataset.py", "Rings", include_str!("../../templates/dataset.py")),
        Kind::Optimizer => {
            ("optimizer.py", "SignDescent", include_str!("../../templates/optimizer.py"))
        }
    };
    let own =
        |keys: &[&str]| format!("python = \"{file}:{class}\"\nargs = {{ {} }}", keys.join(", "));
    let mut files = vec![
        (file, source.into()),
        ("experiment.toml", experiment(kind, name, own)),
        (".gitignore", "/runs/\n__pycache__/\n".into()),
    ];
    files.extend((kind != Kind::Dataset).then(|| ("rings.csv", rings())));
    files
}

pub fn in_rust(kind: Kind, name: &str) -> Files {
    let own = |keys: &[&str]| {
        format!("plugin = \".\" # this crate, which the orchestrator builds\n{}", keys.join("\n"))
    };
    let source = match kind {
        Kind::Model => include_str!("../../templates/model.rs.in"),
        Kind::Handler => include_str!("../../templates/handler.rs.in"),
        Kind::Dataset => include_str!("../../templates/dataset.rs.in"),
        Kind::Optimizer => include_str!("../../templates/optimizer.rs.in"),
    };
    let mut files = vec![
        ("src/lib.rs", source.replace(PLACEHOLDER, name)),
        ("Cargo.toml", manifest(name)),
        ("experiment.toml", experiment(kind, name, own)),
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

/// `own` gives the lines that name the new part, with these arguments.
fn experiment(kind: Kind, name: &str, own: impl Fn(&[&str]) -> String) -> String {
    let own = |table: &str, keys: &[&str]| format!("[{table}]\n{}\n", own(keys));
    let [mut model, mut data, mut rest] = [FIRST_PARTY_MODEL, TABLE, ADAM].map(String::from);
    match kind {
        Kind::Model => model = own("model", &["hidden = 32"]),
        Kind::Dataset => data = own("data.train", &["samples = 600"]),
        Kind::Optimizer => {
            rest = own(&format!("optimizers.{name}"), &["momentum = 0.9"]) + "lr = 0.01\n"
        }
        Kind::Handler => {
            rest +=
                &format!("\n{}", own(&format!("handlers.{name}"), &["below = 0.2", "times = 2"]))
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

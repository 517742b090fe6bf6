//! What [`export!`](crate::export) and the engine use. Authors need none of it.

pub use orchestrator_plugin_base::boundary::handler;
pub use orchestrator_plugin_base::export_library;

pub use crate::dataset::DatasetHooks as dataset;
pub use crate::model::ModelHooks as model;
pub use crate::optimizer::OptimizerHooks as optimizer;
pub use crate::tensors::{adopt, dtype_of, lend, tensor_from};

pub const LIBTORCH: [u32; 3] = include!(concat!(env!("OUT_DIR"), "/libtorch_version.rs"));

/// Exports a library's plugins, each with its kind and the name that `type = "…"` picks it by.
///
/// ```
/// # use orchestrator_plugin::prelude::*;
/// # struct Gan;
/// # impl Model for Gan {
/// #     type Parameters = NoParameters;
/// #     fn new(_: NoParameters, _: &nn::Path, _: &mut Setup) -> Result<Self> { Ok(Self) }
/// # }
/// # struct Report;
/// # impl Handler for Report {
/// #     type Parameters = NoParameters;
/// #     fn new(_: NoParameters, _: &mut Setup) -> Result<Self> { Ok(Self) }
/// #     fn on_event(&mut self, _: &mut Event) -> Result<()> { Ok(()) }
/// # }
/// export!(model "gan" => Gan, handler "report" => Report);
/// ```
#[macro_export]
macro_rules! export {
    ($($kind:ident $name:literal => $plugin:ty),+ $(,)?) => {
        $crate::boundary::export_library!(
            $crate::boundary::LIBTORCH,
            $($name => $crate::boundary::$kind<$plugin>),+
        );
    };
}

//! Each optimizer's arguments, with PyTorch's defaults.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! arguments {
    ($($(#[$doc:meta])* $name:ident { $($key:ident: $type:ty = $default:expr,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $(pub $key: $type,)*
            /// Climb the loss instead of descending it.
            pub maximize: bool,
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* maximize: false }
            }
        }
    )*};
}

arguments! {
    /// `torch.optim.SGD`
    Sgd {
        lr: f64 = 1e-3,
        momentum: f64 = 0.0,
        dampening: f64 = 0.0,
        weight_decay: f64 = 0.0,
        nesterov: bool = false,
    }
    /// `torch.optim.Adam`
    Adam {
        lr: f64 = 1e-3,
        betas: [f64; 2] = [0.9, 0.999],
        eps: f64 = 1e-8,
        weight_decay: f64 = 0.0,
        amsgrad: bool = false,
        decoupled_weight_decay: bool = false,
    }
    /// `torch.optim.AdamW`
    AdamW {
        lr: f64 = 1e-3,
        betas: [f64; 2] = [0.9, 0.999],
        eps: f64 = 1e-8,
        weight_decay: f64 = 1e-2,
        amsgrad: bool = false,
    }
    /// `torch.optim.RMSprop`
    RmsProp {
        lr: f64 = 1e-2,
        alpha: f64 = 0.99,
        eps: f64 = 1e-8,
        weight_decay: f64 = 0.0,
        momentum: f64 = 0.0,
        centered: bool = false,
    }
    /// `torch.optim.Adagrad`
    Adagrad {
        lr: f64 = 1e-2,
        lr_decay: f64 = 0.0,
        weight_decay: f64 = 0.0,
        initial_accumulator_value: f64 = 0.0,
        eps: f64 = 1e-10,
    }
    /// `torch.optim.Adadelta`
    Adadelta {
        lr: f64 = 1.0,
        rho: f64 = 0.9,
        eps: f64 = 1e-6,
        weight_decay: f64 = 0.0,
    }
    /// `torch.optim.Adamax`
    Adamax {
        lr: f64 = 2e-3,
        betas: [f64; 2] = [0.9, 0.999],
        eps: f64 = 1e-8,
        weight_decay: f64 = 0.0,
    }
    /// `torch.optim.NAdam`
    NAdam {
        lr: f64 = 2e-3,
        betas: [f64; 2] = [0.9, 0.999],
        eps: f64 = 1e-8,
        weight_decay: f64 = 0.0,
        momentum_decay: f64 = 4e-3,
        decoupled_weight_decay: bool = false,
    }
    /// `torch.optim.RAdam`
    RAdam {
        lr: f64 = 1e-3,
        betas: [f64; 2] = [0.9, 0.999],
        eps: f64 = 1e-8,
        weight_decay: f64 = 0.0,
        decoupled_weight_decay: bool = false,
    }
    /// `torch.optim.ASGD`
    Asgd {
        lr: f64 = 1e-2,
        lambd: f64 = 1e-4,
        alpha: f64 = 0.75,
        t0: f64 = 1e6,
        weight_decay: f64 = 0.0,
    }
    /// `torch.optim.Rprop`
    Rprop {
        lr: f64 = 1e-2,
        etas: [f64; 2] = [0.5, 1.2],
        step_sizes: [f64; 2] = [1e-6, 50.0],
    }
}

//! The built-in optimizers' arguments, under PyTorch's names.

mod arguments;

pub use arguments::{
    Adadelta, Adagrad, Adam, AdamW, Adamax, Asgd, NAdam, RAdam, RmsProp, Rprop, Sgd,
};
use orchestrator_vocabulary::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OptimizerKind {
    Sgd(Sgd),
    Adam(Adam),
    AdamW(AdamW),
    RmsProp(RmsProp),
    Adagrad(Adagrad),
    Adadelta(Adadelta),
    Adamax(Adamax),
    NAdam(NAdam),
    RAdam(RAdam),
    Asgd(Asgd),
    Rprop(Rprop),
}

impl OptimizerKind {
    /// Refuses what PyTorch refuses, and numbers that aren't finite.
    pub fn validate(&self) -> Result<(), Invalid> {
        not_negative("lr", self.lr())?;
        match self {
            Self::Sgd(o) => {
                not_negative("momentum", o.momentum)?;
                not_negative("weight_decay", o.weight_decay)?;
                finite("dampening", o.dampening)?;
                let usable = !o.nesterov || (o.momentum > 0.0 && o.dampening == 0.0);
                Invalid::unless(usable, "nesterov", "needs a `momentum` above 0 and no `dampening`")
            }
            Self::Adam(o) => adam_like(o.betas, o.eps, o.weight_decay),
            Self::AdamW(o) => adam_like(o.betas, o.eps, o.weight_decay),
            Self::Adamax(o) => adam_like(o.betas, o.eps, o.weight_decay),
            Self::RAdam(o) => adam_like(o.betas, o.eps, o.weight_decay),
            Self::NAdam(o) => {
                not_negative("momentum_decay", o.momentum_decay)?;
                adam_like(o.betas, o.eps, o.weight_decay)
            }
            Self::RmsProp(o) => {
                not_negative("alpha", o.alpha)?;
                not_negative("momentum", o.momentum)?;
                adaptive(o.eps, o.weight_decay)
            }
            Self::Adagrad(o) => {
                not_negative("lr_decay", o.lr_decay)?;
                not_negative("initial_accumulator_value", o.initial_accumulator_value)?;
                adaptive(o.eps, o.weight_decay)
            }
            Self::Adadelta(o) => {
                share("rho", o.rho)?;
                adaptive(o.eps, o.weight_decay)
            }
            Self::Asgd(o) => {
                not_negative("lambd", o.lambd)?;
                not_negative("alpha", o.alpha)?;
                finite("t0", o.t0)?;
                not_negative("weight_decay", o.weight_decay)
            }
            Self::Rprop(o) => {
                let ([shrink, grow], [least, most]) = (o.etas, o.step_sizes);
                let ordered = 0.0 < shrink && shrink < 1.0 && 1.0 < grow && grow.is_finite();
                Invalid::unless(ordered, "etas", "must be [a, b] with 0 < a < 1 < b")?;
                let ordered = least.is_finite() && least <= most && most.is_finite();
                Invalid::unless(ordered, "step_sizes", "must be [smallest, largest], both finite")
            }
        }
    }

    pub fn lr(&self) -> f64 {
        match self {
            Self::Sgd(Sgd { lr, .. })
            | Self::Adam(Adam { lr, .. })
            | Self::AdamW(AdamW { lr, .. })
            | Self::RmsProp(RmsProp { lr, .. })
            | Self::Adagrad(Adagrad { lr, .. })
            | Self::Adadelta(Adadelta { lr, .. })
            | Self::Adamax(Adamax { lr, .. })
            | Self::NAdam(NAdam { lr, .. })
            | Self::RAdam(RAdam { lr, .. })
            | Self::Asgd(Asgd { lr, .. })
            | Self::Rprop(Rprop { lr, .. }) => *lr,
        }
    }

    /// Its momentum or its first beta, if it has either.
    pub fn momentum(&self) -> Option<f64> {
        match self {
            Self::Sgd(Sgd { momentum, .. }) | Self::RmsProp(RmsProp { momentum, .. }) => {
                Some(*momentum)
            }
            Self::Adam(Adam { betas, .. })
            | Self::AdamW(AdamW { betas, .. })
            | Self::Adamax(Adamax { betas, .. })
            | Self::NAdam(NAdam { betas, .. })
            | Self::RAdam(RAdam { betas, .. }) => Some(betas[0]),
            Self::Adagrad(_) | Self::Adadelta(_) | Self::Asgd(_) | Self::Rprop(_) => None,
        }
    }

    /// Whether a schedule can cycle its momentum (or its first beta).
    pub fn has_momentum(&self) -> bool {
        self.momentum().is_some()
    }

    /// Whether only a parameter's first update reads the learning rate, so that neither a schedule
    /// nor a resumed run can change it.
    pub fn reads_lr_once(&self) -> bool {
        matches!(self, Self::Rprop(_))
    }
}

fn adam_like(betas: [f64; 2], eps: f64, weight_decay: f64) -> Result<(), Invalid> {
    betas.into_iter().try_for_each(|beta| below_one("betas", beta))?;
    adaptive(eps, weight_decay)
}

fn adaptive(eps: f64, weight_decay: f64) -> Result<(), Invalid> {
    not_negative("eps", eps)?;
    not_negative("weight_decay", weight_decay)
}

fn finite(key: &str, value: f64) -> Result<(), Invalid> {
    Invalid::unless(value.is_finite(), key, format!("must be a finite number, not {value}"))
}

pub(super) fn not_negative(key: &str, value: f64) -> Result<(), Invalid> {
    finite(key, value)?;
    Invalid::unless(value >= 0.0, key, format!("must be 0 or more, not {value}"))
}

pub(super) fn share(key: &str, value: f64) -> Result<(), Invalid> {
    Invalid::unless((0.0..=1.0).contains(&value), key, format!("must be from 0 to 1, not {value}"))
}

pub(super) fn below_one(key: &str, value: f64) -> Result<(), Invalid> {
    let message = format!("must be at least 0 and less than 1, not {value}");
    Invalid::unless((0.0..1.0).contains(&value), key, message)
}

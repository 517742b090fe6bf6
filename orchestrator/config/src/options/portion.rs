//! How much of `train` a held-out split takes.

use orchestrator_vocabulary::Invalid;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Portion {
    Fraction(f64),
    /// Part number `fold`, from 0, of what the fractions leave.
    Fold {
        folds: u32,
        fold: u32,
    },
}

impl Portion {
    pub const KEYS: [&str; 3] = ["fraction", "folds", "fold"];

    /// Of a split's keys. They are checked by [`validate`](Self::validate).
    pub(crate) fn of(fraction: Option<f64>, folds: Option<u32>, fold: Option<u32>) -> Option<Self> {
        let fold = folds.map(|folds| Self::Fold { folds, fold: fold.unwrap_or(0) });
        fraction.map(Self::Fraction).or(fold)
    }

    pub(crate) fn validate(
        fraction: Option<f64>,
        folds: Option<u32>,
        fold: Option<u32>,
    ) -> Result<(), Invalid> {
        let is_share = fraction.is_none_or(|share| share > 0.0 && share < 1.0);
        Invalid::unless(is_share, "fraction", "must be above 0 and below 1")?;
        let Some(folds) = folds else {
            return Invalid::unless(fold.is_none(), "fold", "needs `folds`, the number of parts");
        };
        Invalid::unless(
            fraction.is_none(),
            "folds",
            "a split has `folds` or a `fraction`, not both",
        )?;
        Invalid::unless(folds >= 2, "folds", "must be at least 2")?;
        let message = format!("must be from 0 to {}, since there are {folds} folds", folds - 1);
        Invalid::unless(fold.unwrap_or(0) < folds, "fold", message)
    }

    /// The key to blame.
    pub fn key(self) -> &'static str {
        if matches!(self, Self::Fraction(_)) { "fraction" } else { "folds" }
    }

    /// At most this share of the samples.
    pub fn share(self) -> f64 {
        match self {
            Self::Fraction(fraction) => fraction,
            Self::Fold { folds, .. } => 1.0 / f64::from(folds),
        }
    }
}

//! The gradients' norms, and clipping.

use orchestrator_config::options::training::{Clip, GradNorms};
use orchestrator_store::number::Metrics;
use orchestrator_torch_ext::foreach;
use tch::Tensor;

use crate::parts::Result;

pub fn clip(gradients: &[Option<Tensor>], options: &Clip) -> Result<()> {
    let present = Vec::from_iter(gradients.iter().flatten());
    if let Some(most) = options.norm {
        let p = options.p.unwrap_or(2.0);
        // PyTorch's own guard against dividing by zero.
        let factor = most / (norm_of(&foreach::norms(&present, p)?, p) + 1e-6);
        if factor < 1.0 {
            foreach::mul(&present, factor)?;
        }
    } else if let Some(most) = options.value {
        foreach::clamp(&present, -most, most)?;
    }
    Ok(())
}

/// The 2-norms that are `wanted`, as metrics.
pub fn gradient_norms(
    (names, gradients): (&[String], &[Option<Tensor>]),
    stage: Option<&str>,
    wanted: GradNorms,
) -> Result<Metrics> {
    let mut metrics = Metrics::new();
    if wanted == GradNorms::None {
        return Ok(metrics);
    }
    let present =
        names.iter().zip(gradients).filter_map(|(name, each)| Some((name, each.as_ref()?)));
    let (names, present): (Vec<_>, Vec<_>) = present.unzip();
    let norms = foreach::norms(&present, 2.0)?;
    let total = stage.map_or("grad_norm".into(), |stage| format!("grad_norm.{stage}"));
    let each = names.iter().zip(&norms).filter(|_| wanted == GradNorms::Parameters);
    metrics.extend(each.map(|(name, norm)| (format!("{total}.{name}"), (*norm).into())));
    metrics.insert(total, norm_of(&norms, 2.0).into());
    Ok(metrics)
}

fn norm_of(norms: &[f64], p: f64) -> f64 {
    match p.is_finite() {
        true => norms.iter().map(|norm| norm.powf(p)).sum::<f64>().powf(p.recip()),
        false => norms.iter().copied().fold(0.0, f64::max),
    }
}

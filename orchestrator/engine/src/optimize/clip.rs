//! The gradients' norms, and clipping.

use crate::parts::{Normalised, Result};
use orchestrator_config::options::training::{GradNorms, Training};
use orchestrator_store::number::Metrics;
use orchestrator_torch_ext::foreach;

/// The `p` of the norms that gradients may come with.
pub fn norm_order(training: &Training) -> f64 {
    training.clip.as_ref().and_then(|clip| clip.norm.and(clip.p)).unwrap_or(2.0)
}

fn norms(gradients: &Normalised, p: f64, training: &Training) -> Result<Vec<f64>> {
    match &gradients.norms {
        Some(known) if p == norm_order(training) => Ok(known.clone()),
        _ => Ok(foreach::norms(&Vec::from_iter(gradients.tensors.iter().flatten()), p)?),
    }
}

pub fn clip(gradients: &Normalised, training: &Training) -> Result<()> {
    let Some(options) = &training.clip else { return Ok(()) };
    let present = Vec::from_iter(gradients.tensors.iter().flatten());
    if let Some(most) = options.norm {
        let p = norm_order(training);
        // PyTorch's own guard against dividing by zero.
        let factor = most / (norm_of(&norms(gradients, p, training)?, p) + 1e-6);
        if factor < 1.0 {
            foreach::mul(&present, factor)?;
        }
    } else if let Some(most) = options.value {
        foreach::clamp(&present, -most, most)?;
    }
    Ok(())
}

/// The 2-norms that are to be logged, as metrics.
pub fn gradient_norms(
    (names, gradients): (&[String], &Normalised),
    stage: Option<&str>,
    training: &Training,
) -> Result<Metrics> {
    let (mut metrics, wanted) = (Metrics::new(), training.log_grad_norm);
    if wanted == GradNorms::None {
        return Ok(metrics);
    }
    let names = names.iter().zip(&gradients.tensors).filter(|(_, each)| each.is_some());
    let (names, norms) = (names.map(|(name, _)| name), norms(gradients, 2.0, training)?);
    let total = stage.map_or("grad_norm".into(), |stage| format!("grad_norm.{stage}"));
    let each = names.zip(&norms).filter(|_| wanted == GradNorms::Parameters);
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

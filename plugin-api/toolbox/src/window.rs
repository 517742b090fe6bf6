//! Inference on an image that is larger than the patches a network was trained on.

use tch::{Kind, Tensor};

use crate::ShapeError;
use crate::error::{Fit, describe, require};

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct WindowOptions {
    /// The share of a window that its neighbour covers too: at least 0, and below 1.
    pub overlap: f64,
    /// How many windows the network gets at once.
    pub batch_size: usize,
}

impl Default for WindowOptions {
    fn default() -> Self {
        Self { overlap: 0.25, batch_size: 1 }
    }
}

impl WindowOptions {
    #[must_use]
    pub fn overlap(self, overlap: f64) -> Self {
        Self { overlap, ..self }
    }

    #[must_use]
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }
}

/// Runs `predict` on windows of `input` (`[samples, channels, space…]`), and averages where they
/// overlap, as MONAI's `sliding_window_inference` does in constant mode.
///
/// `predict` maps `[windows, channels, window…]` to `[windows, classes, window…]`. An image smaller
/// than the window is padded with zeros. The result is `f32` or wider.
pub fn sliding_window(
    input: &Tensor,
    window: &[i64],
    options: WindowOptions,
    predict: impl FnMut(&Tensor) -> Tensor,
) -> Result<Tensor, ShapeError> {
    slide(input, window, options, predict).map_err(|misfit| {
        ShapeError::new(format!("input {} with window {window:?}", describe(input)), misfit)
    })
}

fn slide(
    input: &Tensor,
    window: &[i64],
    WindowOptions { overlap, batch_size }: WindowOptions,
    mut predict: impl FnMut(&Tensor) -> Tensor,
) -> Fit<Tensor> {
    require!(
        input.defined()
            && !window.is_empty()
            && input.dim() == 2 + window.len()
            && input.numel() > 0,
        "expected samples, channels, and a dimension for each of the window's"
    );
    require!(window.iter().all(|&side| side > 0), "expected a window with sides of 1 or more");
    require!((0.0..1.0).contains(&overlap), "`overlap` is {overlap}; expected at least 0, below 1");
    require!(batch_size > 0, "`batch_size` must be 1 or more");

    let shape = input.size();
    let (samples, image) = (shape[0], &shape[2..]);
    let sides: Vec<i64> = image.iter().zip(window).map(|(&size, &side)| size.max(side)).collect();
    let margins: Vec<i64> = sides.iter().zip(image).map(|(side, size)| (side - size) / 2).collect();
    let padded = if sides == image {
        input.shallow_clone()
    } else {
        let padded =
            input.new_zeros([&shape[..2], &sides].concat(), (input.kind(), input.device()));
        region(&padded, &margins, image).copy_(input);
        padded
    };

    let corners = corners(&sides, window, overlap);
    let places: Vec<_> = (0..samples).flat_map(|at| corners.iter().map(move |c| (at, c))).collect();
    let cut = |whole: &Tensor, sample, corner: &[i64]| {
        region(&whole.narrow(0, sample, 1), corner, window)
    };
    let mut sums: Option<Tensor> = None;
    for group in places.chunks(batch_size) {
        let patches: Vec<_> =
            group.iter().map(|&(sample, corner)| cut(&padded, sample, corner)).collect();
        let outputs = predict(&Tensor::cat(&patches, 0));
        let found = outputs.size();
        let classes =
            sums.as_ref().map_or(found.get(1).copied().unwrap_or(1), |sums| sums.size()[1]);
        let expected = [&[group.len() as i64, classes], window].concat();
        require!(found == expected, "the network gave {found:?}; expected {expected:?}");
        let sums = sums.get_or_insert_with(|| {
            let kind = if outputs.kind() == Kind::Double { Kind::Double } else { Kind::Float };
            Tensor::zeros([&[samples, classes], &sides[..]].concat(), (kind, outputs.device()))
        });
        for (at, &(sample, corner)) in group.iter().enumerate() {
            let _ = cut(sums, sample, corner).f_add_(&outputs.narrow(0, at as i64, 1))?;
        }
    }

    let sums = sums.expect("an input with values has a window");
    let counts = Tensor::zeros([&[1, 1], &sides[..]].concat(), (sums.kind(), sums.device()));
    for corner in &corners {
        let _ = cut(&counts, 0, corner).g_add_scalar_(1);
    }
    Ok(region(&(sums / counts), &margins, image))
}

/// A view of a box in space.
fn region(tensor: &Tensor, corner: &[i64], sides: &[i64]) -> Tensor {
    let axes = (2..).zip(corner.iter().zip(sides));
    axes.fold(tensor.shallow_clone(), |view, (axis, (&start, &side))| {
        view.narrow(axis, start, side)
    })
}

/// Windows step evenly; the last along each axis is pulled back to end at the border.
fn corners(image: &[i64], window: &[i64], overlap: f64) -> Vec<Vec<i64>> {
    image.iter().zip(window).fold(vec![Vec::new()], |corners, (&size, &side)| {
        let step = ((side as f64 * (1.0 - overlap)) as usize).max(1);
        let starts = (0..size - side).step_by(step).chain([size - side]);
        let extend = |corner: &Vec<i64>| {
            starts.clone().map(|start| [corner, &[start][..]].concat()).collect::<Vec<_>>()
        };
        corners.iter().flat_map(extend).collect()
    })
}

//! Masks' surfaces, and exact distances between them in time linear in the volume.

/// Voxels in row-major order, named by their index.
pub(super) struct Grid {
    pub sizes: Vec<usize>,
    pub spacing: Vec<f64>,
}

impl Grid {
    /// Each axis's size and stride.
    fn axes(&self) -> Vec<(usize, usize)> {
        let stride = |axis: usize| self.sizes[axis + 1..].iter().product();
        self.sizes.iter().enumerate().map(|(axis, &size)| (size, stride(axis))).collect()
    }

    pub fn diagonal(&self) -> f64 {
        let sides =
            self.sizes.iter().zip(&self.spacing).map(|(&size, step)| (size - 1) as f64 * step);
        sides.map(|side| side * side).sum::<f64>().sqrt()
    }

    /// The mask's voxels that share a face with the outside, or with the image's border.
    pub fn surface(&self, mask: &[bool]) -> Vec<usize> {
        let axes = self.axes();
        let exposed = |voxel: usize| {
            axes.iter().any(|&(size, stride)| {
                let at = voxel / stride % size;
                at == 0 || at + 1 == size || !mask[voxel - stride] || !mask[voxel + stride]
            })
        };
        (0..mask.len()).filter(|&voxel| mask[voxel] && exposed(voxel)).collect()
    }

    /// From each voxel of `from` to the nearest of `to`, which isn't empty.
    pub fn distances(&self, from: &[usize], to: &[usize]) -> Vec<f64> {
        // An organ is a small part of a scan: work in the box around the two surfaces.
        let axes = self.axes();
        let span = |&(size, stride): &(usize, usize)| {
            let places = from.iter().chain(to).map(|voxel| voxel / stride % size);
            let (low, high) = places.fold((size, 0), |(low, high), at| (at.min(low), at.max(high)));
            (low, high + 1 - low)
        };
        let (corner, sizes): (Vec<usize>, Vec<usize>) = axes.iter().map(span).unzip();
        let boxed = Self { sizes, spacing: self.spacing.clone() };
        let moved = |voxel: usize| {
            let steps = axes.iter().zip(&corner).zip(&boxed.sizes);
            steps.fold(0, |index, ((&(size, stride), low), side)| {
                index * side + voxel / stride % size - low
            })
        };

        let mut squares = vec![f64::INFINITY; boxed.sizes.iter().product()];
        to.iter().for_each(|&voxel| squares[moved(voxel)] = 0.0);
        boxed.spread(&mut squares);
        from.iter().map(|&voxel| squares[moved(voxel)].sqrt()).collect()
    }

    /// Turns 0 at the sources and ∞ elsewhere into squared distances to the nearest source, an axis
    /// at a time (Felzenszwalb and Huttenlocher's distance transform).
    fn spread(&self, squares: &mut [f64]) {
        let mut envelope = Vec::new();
        for ((size, stride), &step) in self.axes().into_iter().zip(&self.spacing) {
            for block in squares.chunks_mut(size * stride) {
                for start in 0..stride {
                    spread_line(&mut block[start..], stride, step, &mut envelope);
                }
            }
        }
    }
}

/// `height + (x − centre)²`, which is the lowest of its line's parabolas from `from` on.
struct Parabola {
    centre: f64,
    height: f64,
    from: f64,
}

fn spread_line(line: &mut [f64], stride: usize, step: f64, envelope: &mut Vec<Parabola>) {
    envelope.clear();
    for (at, &height) in line.iter().step_by(stride).enumerate() {
        if height.is_infinite() {
            continue;
        }
        let (centre, mut from) = (at as f64 * step, f64::NEG_INFINITY);
        while let Some(last) = envelope.last() {
            from = ((height - last.height) / (centre - last.centre) + centre + last.centre) / 2.0;
            if from > last.from {
                break;
            }
            envelope.pop();
        }
        envelope.push(Parabola { centre, height, from });
    }
    if envelope.is_empty() {
        return;
    }
    let mut lowest = 0;
    for (at, square) in line.iter_mut().step_by(stride).enumerate() {
        let x = at as f64 * step;
        while envelope.get(lowest + 1).is_some_and(|next| next.from < x) {
            lowest += 1;
        }
        *square = envelope[lowest].height + (x - envelope[lowest].centre).powi(2);
    }
}

//! What `get` and `put` can carry, and the fields of a value that each uses.

/// Get, in `create`: `parameters`, `variables` or `surroundings`, as JSON `text`.
pub const SETUP: u32 = 1;
/// Put, in `create`: subscriptions, metrics and the like, as JSON `text`.
pub const DECLARATION: u32 = 2;
/// Put in `save_state`; get, as `saved`, in `load_state`: `text` that only the plugin reads.
pub const STATE: u32 = 3;
/// A model's parameter, as `tensor`. A model puts them in `create`; the host then changes them
/// only in place. Their order must be the same in every process, and is best that of their use.
pub const PARAMETER: u32 = 4;
/// Like `PARAMETER`, for tensors that no optimizer trains. An optimizer puts its state here.
pub const BUFFER: u32 = 5;
/// Get, in an optimizer's `work` and at `gradients_ready`: a parameter's reduced gradient, as
/// `tensor`.
pub const GRADIENT: u32 = 6;
/// A field of the batch, as `tensor` or `texts`. A dataset puts them; others get them. At
/// `outputs_gathered`: that of the `index`th gathered sample, read again, as an array.
pub const FIELD: u32 = 7;
/// About the batch's samples: `id` as `texts`; for a dataset, `index` and `seed` as arrays of i64.
pub const SAMPLES: u32 = 8;
/// A model's per-sample output, as `tensor` or `texts`.
pub const OUTPUT: u32 = 9;
/// Put, by a model: per-sample terms as `tensor`, perhaps with `weights`. Losses with the same
/// `text` promise the same weights.
pub const LOSS: u32 = 10;
/// Get: a value as `number`, by a name such as `loss`, or `valid.loss` for a phase's latest score.
/// Put: a sum as `number`, with its `weight`, which is 1 for a single value.
pub const METRIC: u32 = 11;
/// The learning rate of the optimizer of this name, as `number`. Putting one replaces its schedule.
pub const LEARNING_RATE: u32 = 12;
/// Put: `stop`, `stop_early`, `save`, or `freeze` with a stage as `text`.
pub const REQUEST: u32 = 13;
/// Get, as `text`: `checkpoint` (a path); or as JSON `failure` (as in the result), `media` (a line
/// of `media.jsonl`) or `matrices` (the rows of each metric that is a matrix, by its name).
pub const DETAIL: u32 = 14;
/// Get: a field of the `index`th block of a phase's samples, as an array or `texts`. Every block
/// has `id`, whose `number` is 1 if the ids are row numbers.
pub const GATHERED: u32 = 15;
/// Get: the direction of a metric such as `valid.loss`, as the JSON `text` `"min"` or `"max"`.
pub const GOAL: u32 = 16;
/// Put, at `outputs_gathered` in training: an array of f32 with a weight for each gathered sample.
pub const SAMPLING: u32 = 17;
/// Get: present if a histogram, image or text of this name would be kept just now.
pub const PLOTTED: u32 = 18;
/// Put: the values to count, as `tensor` or an array.
pub const HISTOGRAM: u32 = 19;
/// Put: an array of u8 as height, width, channels; or a `tensor` as (images,) (channels,) height,
/// width.
pub const IMAGE: u32 = 20;
/// Put: `text` to show.
pub const TEXT: u32 = 21;

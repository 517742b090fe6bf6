// Generated from plugin-api/abi/src by tests/e2e/stability: do not edit.
// Names there gain the prefix `Orch` or `ORCH_` here. examples/c-handler is a whole plugin.
//
// The C ABI between the orchestrator (the host) and a plugin library.
//
// A library exports one symbol, `orchestrator_library`: a `Library`, as data, that lists its
// plugins. Each `Plugin` is a kind, a name and some hooks. Each hook gets a `Call`, whose `get`
// and `put` carry all data, by topic and name.
//
// # A plugin's life
//
// The host checks the library's versions, calls `attach`, and then, in each process that needs the
// plugin: `create`; `load_state`, if the run goes on from a checkpoint; `on_event` and `work`,
// with `save_state` between them; and `destroy`. After a crash it is created anew.
//
// # What `create` gets
//
// The topic `SETUP` has three JSON objects. `parameters` is the plugin's table in the experiment
// file, and `variables` is the table `[variables]`. `surroundings` has these keys:
//
// name                 of the plugin's table
// rank, world_size     this process, from 0, and how many there are
// seed                 the run's
// gpus                 this process's CUDA devices, as a list of numbers; empty on CPU
// run_dir              where a plugin's own files belong
// base_dir             what the experiment's relative paths start from
// data                 {"fields": {NAME: {"dtype": "f32", "shape": [4]}}, "task": "classification"
//                      or "regression" or "multilabel" or null, "classes": [NAME]}
// objective            the metric that the run is judged by, such as "valid.loss"
// stages               the names in `training.stages`
// learning_rates       {OPTIMIZER: rate}, as the experiment sets them
// total_steps, steps_per_epoch
// experiment           the whole experiment, with its defaults filled in
// experiment_toml      the same, as TOML
//
// # What `create` declares
//
// It puts one JSON object as `DECLARATION`. Every key may be left out, and so may `phase` and
// `every`. Events and phases go by their constants' names, in lower case.
//
// subscriptions        [{"event": "step_end", "phase": "train", "every": 10}]
// metrics              those that it records: {NAME: "min" or "max" or null}
// follows              those that it needs, by the parameter that names each:
//                      {PARAMETER: {"metric": "valid.loss", "needs_goal": true}}
// gather               per-sample fields for `outputs_gathered`: {PHASE: ["output", "target"]}
// length               a dataset's number of samples
// data                 a dataset's {"task": "classification", "classes": [NAME]}
//
// # What keeps it stable
//
// - Every struct but `Str` starts with its own size, and only ever grows at its end. Set `size` to
//   the size that you were compiled with. A field beyond the other side's `size` counts as zero.
// - No number or name changes its meaning. A new feature is a new topic, name, key or event.
// - Both sides pass over what they don't know: a topic reads as absent, and an event or a JSON key
//   is ignored. An unknown phase counts as `test`, and an unknown kind of failure as `error`. Only
//   an unknown request fails the call, since the plugin would count on its effect.
// - Everything that crosses is borrowed, so each side frees only what it allocated.
// - Nothing unwinds across a call, and libraries are never unloaded.

#ifndef ORCHESTRATOR_H
#define ORCHESTRATOR_H

#include <stddef.h>
#include <stdint.h>

#define ORCH_MAJOR 1
#define ORCH_MINOR 0

// Initialises an `OrchStr` from a string literal.
#define ORCH_STR(literal) {"" literal, sizeof literal - 1}

// Borrowed UTF-8, with no terminator. `ptr` may be null when `len` is 0.
typedef struct OrchStr {
    const char *ptr;
    size_t len;
} OrchStr;

// Where the run is.
typedef struct OrchMoment {
    size_t size;
    // 0 outside `on_event`.
    uint32_t event;
    // 0 outside a phase.
    uint32_t phase;
    // From 1; 0 before the first.
    uint64_t epoch;
    // The step in progress; outside a step, the last one completed.
    uint64_t step;
    // The batch of this phase, from 1; 0 outside a batch.
    uint64_t batch;
    // What a subscription's `every` divides.
    uint64_t count;
    // The stage being trained, or empty.
    struct OrchStr stage;
    // 1 on the one process that should write files for this event, else 0.
    uint32_t leader;
    // Zero.
    uint32_t reserved;
} OrchMoment;

// Each `topic` says which fields it uses; the others are zero.
typedef struct OrchRawValue {
    size_t size;
    double number;
    double weight;
    struct OrchStr text;
    // Null unless the value is a list of texts.
    const struct OrchStr *texts;
    size_t text_count;
    // Null unless the value is an array: contiguous, little-endian, perhaps unaligned.
    const uint8_t *bytes;
    size_t byte_count;
    const int64_t *shape;
    uint32_t dimensions;
    // The type of an array's elements.
    uint32_t dtype;
    // A borrowed `at::Tensor*`, or null. To keep it, the receiver makes its own shallow copy.
    const void *tensor;
    // Likewise.
    const void *weights;
} OrchRawValue;

// Why a hook failed.
typedef struct OrchFault {
    size_t size;
    // 1 for a panic, 0 for an error that the plugin returned.
    uint32_t panicked;
    struct OrchStr message;
    // The parameter at fault, if one is.
    struct OrchStr key;
    struct OrchStr backtrace;
} OrchFault;

// The host's side of one call. It is valid on the calling thread, until the hook returns.
typedef struct OrchCall {
    size_t size;
    // To be passed back to `get`, `put` and `fail`.
    void *context;
    const struct OrchMoment *moment;
    // Null if there is no such value. What it returns is valid until the next `get` or `put`.
    // An empty `name` lists the topic's names in `texts`. `index` is 0 unless the topic uses it.
    const struct OrchRawValue *(*get)(void *context, uint32_t topic, struct OrchStr name, uint64_t index);
    // The host copies what it needs. A value that it refuses fails the call when the hook
    // returns. A null `value` is an empty one.
    void (*put)(void *context, uint32_t topic, struct OrchStr name, const struct OrchRawValue *value);
    // Makes the call fail when the hook returns.
    void (*fail)(void *context, const struct OrchFault *fault);
} OrchCall;

// One plugin of a library.
//
// The host calls an instance from one thread at a time, but not always from the same one. A hook
// that fails says so through `Call::fail` before it returns. A hook may be null.
typedef struct OrchPlugin {
    size_t size;
    // A `kind`.
    uint32_t kind;
    // What `type = "..."` picks it by.
    struct OrchStr name;
    // Gets `SETUP`; puts `DECLARATION`, and `PARAMETER` and `BUFFER` for tensors that it keeps.
    // What it returns is passed to the other hooks, unless it failed.
    void *(*create)(const struct OrchCall *call);
    // The last call. A crash can keep it from coming.
    void (*destroy)(void *instance, const struct OrchCall *call);
    // An event that the plugin subscribed to.
    void (*on_event)(void *instance, const struct OrchCall *call);
    // A model's step, a dataset's batch or an optimizer's update.
    void (*work)(void *instance, const struct OrchCall *call);
    // Puts `STATE`, or nothing if the plugin has none.
    void (*save_state)(void *instance, const struct OrchCall *call);
    // Gets `STATE`: the text of an earlier `save_state`, perhaps from another process.
    void (*load_state)(void *instance, const struct OrchCall *call);
} OrchPlugin;

// Services that any thread of a plugin may call at any time.
typedef struct OrchHost {
    size_t size;
    // To be passed back to `log`.
    const void *context;
    // The most verbose `level` that the host wants.
    uint32_t log_level;
    // Writes one line to the run's log.
    void (*log)(const void *context, uint32_t level, struct OrchStr message);
    // Says that slow work is still advancing, so that it isn't taken for a stall.
    void (*progress)(void);
} OrchHost;

// What a library exports. Its first four fields stay where they are in every major version.
typedef struct OrchLibrary {
    size_t size;
    uint32_t major;
    uint32_t minor;
    // The libtorch that it was built against; all zeros if it uses no tensors.
    uint32_t libtorch[3];
    uint32_t plugin_count;
    const struct OrchPlugin *const *plugins;
    // Called once, before any plugin is created. `host` lives as long as the process. May be null.
    void (*attach)(const struct OrchHost *host);
} OrchLibrary;

#define ORCH_LEVEL_ERROR 1

#define ORCH_LEVEL_WARN 2

#define ORCH_LEVEL_INFO 3

#define ORCH_LEVEL_DEBUG 4

#define ORCH_LEVEL_TRACE 5

// Its `work` gets `FIELD`s, and puts `OUTPUT`s and `LOSS`es. It may subscribe to events.
#define ORCH_KIND_MODEL 1

// Runs on every rank, and the loop waits for it.
#define ORCH_KIND_HANDLER 2

// Runs once, in a process of its own. It gets no tensors, and what it puts is ignored.
#define ORCH_KIND_BACKGROUND_HANDLER 3

// Its `work` gets `SAMPLES`, and puts each `FIELD` of that batch, on the CPU.
#define ORCH_KIND_DATASET 4

// Its `create` gets `PARAMETER`s. Its `work` gets their `GRADIENT`s and the `LEARNING_RATE`
// named `lr`, and changes them in place.
#define ORCH_KIND_OPTIMIZER 5

// The topics: what `get` and `put` can carry, and the fields of a value that each uses.

// Get, in `create`: `parameters`, `variables` or `surroundings`, as JSON `text`.
#define ORCH_TOPIC_SETUP 1

// Put, in `create`: subscriptions, metrics and the like, as JSON `text`.
#define ORCH_TOPIC_DECLARATION 2

// Put in `save_state`; get, as `saved`, in `load_state`: `text` that only the plugin reads.
#define ORCH_TOPIC_STATE 3

// A model's parameter, as `tensor`. A model puts them in `create`; the host then changes them
// only in place. Their order must be the same in every process, and is best that of their use.
#define ORCH_TOPIC_PARAMETER 4

// Like `PARAMETER`, for tensors that no optimizer trains. An optimizer puts its state here.
#define ORCH_TOPIC_BUFFER 5

// Get, in an optimizer's `work` and at `gradients_ready`: a parameter's reduced gradient, as
// `tensor`.
#define ORCH_TOPIC_GRADIENT 6

// A field of the batch, as `tensor` or `texts`. A dataset puts them; others get them. At
// `outputs_gathered`: that of the `index`th gathered sample, read again, as an array.
#define ORCH_TOPIC_FIELD 7

// About the batch's samples: `id` as `texts`; for a dataset, `index` and `seed` as arrays of i64.
#define ORCH_TOPIC_SAMPLES 8

// A model's per-sample output, as `tensor` or `texts`.
#define ORCH_TOPIC_OUTPUT 9

// Put, by a model: per-sample terms as `tensor`, perhaps with `weights`. Losses with the same
// `text` promise the same weights.
#define ORCH_TOPIC_LOSS 10

// Get: a value as `number`, by a name such as `loss`, or `valid.loss` for a phase's latest score.
// Put: a sum as `number`, with its `weight`, which is 1 for a single value.
#define ORCH_TOPIC_METRIC 11

// The learning rate of the optimizer of this name, as `number`. Putting one replaces its schedule.
#define ORCH_TOPIC_LEARNING_RATE 12

// Put: `stop`, `stop_early`, `save`, or `freeze` with a stage as `text`.
#define ORCH_TOPIC_REQUEST 13

// Get, as `text`: `checkpoint` (a path); or as JSON `failure` (as in the result), `media` (a line
// of `media.jsonl`) or `matrices` (the rows of each metric that is a matrix, by its name).
#define ORCH_TOPIC_DETAIL 14

// Get: a field of the `index`th block of a phase's samples, as an array or `texts`. Every block
// has `id`, whose `number` is 1 if the ids are row numbers.
#define ORCH_TOPIC_GATHERED 15

// Get: the direction of a metric such as `valid.loss`, as the JSON `text` `"min"` or `"max"`.
#define ORCH_TOPIC_GOAL 16

// Put, at `outputs_gathered` in training: an array of f32 with a weight for each gathered sample.
#define ORCH_TOPIC_SAMPLING 17

// Get: present if a histogram, image or text of this name would be kept just now.
#define ORCH_TOPIC_PLOTTED 18

// Put: the values to count, as `tensor` or an array.
#define ORCH_TOPIC_HISTOGRAM 19

// Put: an array of u8 as height, width, channels; or a `tensor` as (images,) (channels,) height,
// width.
#define ORCH_TOPIC_IMAGE 20

// Put: `text` to show.
#define ORCH_TOPIC_TEXT 21

// docs/events.md gives their order, and what can be read at each.
#define ORCH_EVENT_RUN_START 1
#define ORCH_EVENT_EPOCH_START 2
#define ORCH_EVENT_PHASE_START 3
#define ORCH_EVENT_BATCH_START 4
#define ORCH_EVENT_BATCH_END 5
#define ORCH_EVENT_GRADIENTS_READY 6
#define ORCH_EVENT_STEP_END 7
#define ORCH_EVENT_OUTPUTS_GATHERED 8
#define ORCH_EVENT_PHASE_END 9
#define ORCH_EVENT_PHASE_SCORED 10
#define ORCH_EVENT_EPOCH_END 11
#define ORCH_EVENT_CHECKPOINT_SAVED 12
#define ORCH_EVENT_EXCEPTION 13
#define ORCH_EVENT_RUN_END 14
#define ORCH_EVENT_MEDIA_RECORDED 15

#define ORCH_PHASE_TRAIN 1
#define ORCH_PHASE_VALID 2
#define ORCH_PHASE_TEST 3

#define ORCH_DTYPE_BOOL 0
#define ORCH_DTYPE_U8 1
#define ORCH_DTYPE_I8 2
#define ORCH_DTYPE_I16 3
#define ORCH_DTYPE_I32 4
#define ORCH_DTYPE_I64 5
#define ORCH_DTYPE_F16 6
#define ORCH_DTYPE_BF16 7
#define ORCH_DTYPE_F32 8
#define ORCH_DTYPE_F64 9

// A library defines this.
#ifdef __cplusplus
extern "C"
#else
extern
#endif
__attribute__((visibility("default"))) const OrchLibrary orchestrator_library;

#endif

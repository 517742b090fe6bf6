// Copies to, from, within and between devices.
#include <ATen/ops/full_like.h>

#include "operators.h"

namespace simulator {
namespace {

// The driver takes this much from pageable memory without making the host wait.
constexpr size_t MOST_STAGED = 1 << 16;

bool is_pinned(const at::Tensor& tensor) { return simulator::is_pinned(tensor.storage().data()); }

void upload(const at::Tensor& to, const at::Tensor& from, bool blocks) {
  const Tick tick = launch(current_stream(to.device()), c10::str("upload ", to.nbytes()));
  touch(to, tick, true);
  on_host(to).copy_(from);
  if (tick.stream.id() != 0) note_upload(tick);
  if (blocks || (!is_pinned(from) && from.nbytes() > MOST_STAGED)) host_waits(tick.stream);
}

void download(const at::Tensor& to, const at::Tensor& from, bool blocks) {
  const Tick tick = launch(current_stream(from.device()), c10::str("download ", from.nbytes()));
  touch(from, tick, false);
  // Until the host has waited, what it finds there is wrong.
  const at::Tensor values = on_host(from).clone();
  to.copy_(at::full_like(to, to.is_floating_point() ? NAN : 99));
  when_done(tick, [to = to.variable_data(), values] {
    const BelowAutograd plainly;
    to.copy_(values);
  });
  if (blocks || !is_pinned(to)) host_waits(tick.stream);
}

// Between two devices, each one's stream waits for the other's.
void copy_on_devices(const at::Tensor& to, const at::Tensor& from) {
  const c10::Stream source = current_stream(from.device()), target = current_stream(to.device());
  stream_waits(source, clock_of(target));
  const Tick tick = launch(source, "kernel copy_");
  touch(from, tick, false);
  touch(to, tick, true);
  on_host(to).copy_(on_host(from));
  stream_waits(target, clock_of(source));
}

}  // namespace

void run_copy(const Operator&, Stack* stack) {
  const bool blocks = !torch::jit::pop(stack).toBool();
  const at::Tensor from = torch::jit::pop(stack).toTensor(), to = stack->back().toTensor();
  if (to.numel() == 0) return;
  const BelowAutograd plainly;
  if (to.is_cuda() && from.is_cuda()) return copy_on_devices(to, from);
  // Only one run of memory crosses. Any other goes through a copy on the device.
  const at::Tensor& there = to.is_cuda() ? to : from;
  const bool is_run = (to.is_contiguous() && from.is_contiguous()) ||
                      (there.is_non_overlapping_and_dense() && to.strides() == from.strides());
  if (!is_run && !there.is_contiguous()) allocate(there.nbytes(), there.device());
  to.is_cuda() ? upload(to, from, blocks) : download(to, from, blocks);
}

}  // namespace simulator

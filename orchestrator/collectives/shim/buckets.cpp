// Sums gradients over the ranks bucket by bucket, while backward is still making the later ones.

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <mutex>

#include "group.h"
#include "shim.h"

namespace {

using List = std::vector<at::Tensor>;

// Buckets start in their order, whatever order their gradients come in: every rank makes the same
// collectives, also one that had no backward pass.
struct State {
  Group group;
  Order order;
  List places, buckets;
  std::vector<size_t> bucket_of;
  // The first places are the gradients'.
  size_t gradients;
  // Only this stream ever waits for NCCL, so that a dead peer holds up no save.
  std::optional<c10::Stream> aside;

  // A backward pass that the model starts itself has a thread for each device.
  std::mutex mutex;
  bool is_listening = false;
  List earlier;
  std::vector<bool> is_placed;
  std::vector<size_t> missing;
  std::vector<Sum> started;

  void reset() {
    earlier.clear();
    started.clear();
    is_placed.assign(places.size(), false);
    missing.assign(buckets.size(), 0);
    for (size_t bucket : bucket_of) ++missing[bucket];
  }

  void place(size_t index, const at::Tensor& gradient) {
    // Adding +0 would turn a sum of -0 into +0.
    gradient.defined() ? places[index].copy_(gradient) : places[index].fill_(-0.0);
    is_placed[index] = true;
    --missing[bucket_of[index]];
  }

  void start_full_buckets() {
    while (started.size() < buckets.size() && missing[started.size()] == 0) {
      Sum& sum = started.emplace_back(group, buckets[started.size()], order);
      if (!aside) continue;
      const c10::StreamGuard beside_backward(*aside);
      sum.add_and_gather(group, order);
    }
  }

  void hear(size_t index, const at::Tensor& gradient) {
    const std::lock_guard lock(mutex);
    if (!is_listening || !gradient.defined() || is_placed[index]) return;
    c10::NoGradGuard no_grad;
    const auto dense = gradient.layout() == at::kStrided ? gradient : gradient.to_dense();
    place(index, earlier[index].defined() ? earlier[index] + dense : dense);
    start_full_buckets();
  }
};

List with_gaps(TensorRefs refs, size_t expected) {
  TORCH_CHECK(refs.count == expected, "expected ", expected, " gradients, but got ", refs.count);
  List tensors(refs.count);
  for (size_t i = 0; i < refs.count; ++i) {
    if (refs.data[i]) tensors[i] = *refs.data[i];
  }
  return tensors;
}

}  // namespace

struct Buckets {
  std::shared_ptr<State> state;
  std::vector<std::pair<at::Tensor, unsigned>> hooks;

  ~Buckets() {
    for (const auto& [parameter, hook] : hooks) parameter.remove_hook(hook);
  }
};

extern "C" {

// `bucket_of` has a number for each place, and `heard` a parameter for each of the first.
Failure shim_buckets_new(const Group* group, TensorRefs buckets, TensorRefs places,
                         const size_t* bucket_of, TensorRefs heard, Additions additions,
                         Buckets** out) noexcept {
  return guarded([&] {
    auto made = std::make_unique<Buckets>();
    const auto state = made->state = std::make_shared<State>();
    state->group = *group;
    state->buckets = buckets.list();
    state->places = places.list();
    state->order = additions.list();
    if (group->is_nccl && buckets.count > 0) {
      const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
      state->aside = cuda.getStreamFromGlobalPool(state->buckets[0].device(), false);
    }
    state->bucket_of.assign(bucket_of, bucket_of + places.count);
    for (size_t bucket : state->bucket_of) TORCH_CHECK(bucket < buckets.count, "no such bucket");
    TORCH_CHECK(heard.count <= places.count, "expected a place for each parameter");
    state->gradients = heard.count;
    state->reset();
    const List parameters = heard.list();
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!parameters[i].requires_grad()) continue;
      const auto hook = [state, i](const at::Tensor& gradient) { state->hear(i, gradient); };
      made->hooks.emplace_back(parameters[i], parameters[i].register_hook(hook));
    }
    *out = made.release();
  });
}

void shim_buckets_free(Buckets* buckets) noexcept { delete buckets; }

Failure shim_buckets_listen(const Buckets* buckets, TensorRefs earlier) noexcept {
  return guarded([&] {
    State& state = *buckets->state;
    const std::lock_guard lock(state.mutex);
    state.earlier = with_gaps(earlier, state.gradients ? state.gradients : earlier.count);
    state.is_listening = true;
  });
}

size_t shim_buckets_stop_listening(const Buckets* buckets) noexcept {
  const std::lock_guard lock(buckets->state->mutex);
  buckets->state->is_listening = false;
  return buckets->state->started.size();
}

Failure shim_buckets_start_rest(const Buckets* buckets, TensorRefs gradients) noexcept {
  return guarded([&] {
    State& state = *buckets->state;
    const std::lock_guard lock(state.mutex);
    c10::NoGradGuard no_grad;
    const List all = with_gaps(gradients, state.places.size());
    for (size_t i = 0; i < all.size(); ++i) {
      if (!state.is_placed[i]) state.place(i, all[i]);
    }
    state.start_full_buckets();
  });
}

Failure shim_buckets_start_norms(const Buckets* buckets, double p, at::Tensor** out) noexcept {
  return guarded([&] {
    State& state = *buckets->state;
    const std::lock_guard lock(state.mutex);
    if (!state.aside || state.gradients == 0) return;
    const c10::StreamGuard aside(*state.aside);
    for (const Sum& sum : state.started) sum.works.back()->wait();
    const List sums(state.places.begin(), state.places.begin() + state.gradients);
    if (auto norms = start_norms(sums, p); norms.defined()) *out = new at::Tensor(norms);
  });
}

Failure shim_buckets_wait(const Buckets* buckets) noexcept {
  return guarded([&] {
    State& state = *buckets->state;
    const std::lock_guard lock(state.mutex);
    auto started = std::move(state.started);
    state.reset();
    for (Sum& sum : started) {
      if (!state.aside) sum.add_and_gather(state.group, state.order);
    }
    for (const Sum& sum : started) state.group.await(*sum.works.back());
    if (state.aside) state.aside->synchronize();
  });
}

}  // extern "C"

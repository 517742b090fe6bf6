// Process groups. Only their construction knows which backend stands behind `c10d::Backend`.

#include <dlfcn.h>
#include <netdb.h>

#include <ATen/ops/zeros.h>

#include <atomic>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "group.h"
#include "shim.h"

struct StoreOptions {
  const char* host;
  const char* prefix;
  const char* address;
  int64_t timeout_ms;
  // A bound socket, which the store takes over; negative for a client.
  int listener;
  int rank;
  int world_size;
  uint16_t port;
};

struct Store {
  c10::intrusive_ptr<c10d::Store> keys;
  std::string address;
  std::chrono::milliseconds timeout;
  int rank;
  int world_size;
  int groups = 0;

  // Each group has keys of its own.
  c10::intrusive_ptr<c10d::Store> next() {
    return c10::make_intrusive<c10d::PrefixStore>(std::to_string(groups++), keys);
  }
};

// NCCL's own `wait` only makes the GPU's stream wait. After a peer's death that stream would then
// be stuck, and with it the copies that save the checkpoint.
void Group::await(c10d::Work& work) const {
  for (int polls = 0; is_nccl && !work.isCompleted(); ++polls) {
    if (polls < 10000) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
  if (is_nccl && work.exception()) std::rethrow_exception(work.exception());
  work.wait();
}

Sum::Sum(const Group& group, const at::Tensor& terms, const Order& order) : terms(terms) {
  TORCH_CHECK(terms.dim() == 2 && terms[0].is_contiguous(), "expected contiguous rows");
  if (order.empty()) {
    std::vector<at::Tensor> row{terms[0]};
    works.push_back(group.backend->allreduce(row));
    return;
  }
  parts = terms.new_empty(terms.sizes()).view({terms.size(0), group.backend->getSize(), -1});
  std::vector<int64_t> equal;
  for (int64_t row = 0; row < terms.size(0); ++row) {
    at::Tensor received = parts[row].view(-1), sent = terms[row];
    works.push_back(group.backend->alltoall_base(received, sent, equal, equal));
  }
}

void Sum::add_and_gather(const Group& group, const Order& order) {
  if (order.empty()) return;
  for (const auto& work : works) work->wait();
  for (const auto& [row, rank, its_row, other] : order) parts[row][rank].add_(parts[its_row][other]);
  at::Tensor whole = terms[0], own = parts[0][0];
  works.push_back(group.backend->_allgather_base(whole, own));
}

namespace {

// While one of these lives, `getnameinfo` gives numbers instead of names.
struct NoReverseLookups {
  static inline std::atomic<int> count{0};
  NoReverseLookups() { ++count; }
  ~NoReverseLookups() { --count; }
};

c10::intrusive_ptr<c10d::Store> open_store(const StoreOptions& given) {
  c10d::TCPStoreOptions options;
  options.port = given.port;
  options.timeout = std::chrono::milliseconds(given.timeout_ms);
  // The backend's own handshake waits for the other ranks, and doesn't poll.
  options.waitWorkers = false;
  options.isServer = given.listener >= 0;
  if (options.isServer) options.masterListenFd = given.listener;
  return c10::make_intrusive<c10d::TCPStore>(given.host, options);
}


}  // namespace

extern "C" {

// Stands in front of the C library's. To label its log lines, c10d asks for the name of every
// address that it meets, and has no setting against it. Even loopback, which it spells
// ::ffff:127.0.0.1, goes to the name server: a wait of seconds and a warning where none answers.
int getnameinfo(const sockaddr* address, socklen_t length, char* host, socklen_t host_length,
                char* service, socklen_t service_length, int flags) {
  static const auto real = reinterpret_cast<decltype(&getnameinfo)>(dlsym(RTLD_NEXT, "getnameinfo"));
  if (NoReverseLookups::count > 0 && !(flags & NI_NAMEREQD)) flags |= NI_NUMERICHOST;
  return real(address, length, host, host_length, service, service_length, flags);
}

Failure shim_store_open(const StoreOptions* given, Store** out) noexcept {
  return guarded([&] {
    const NoReverseLookups while_meeting;
    auto keys = c10::make_intrusive<c10d::PrefixStore>(given->prefix, open_store(*given));
    *out = new Store{std::move(keys), given->address, std::chrono::milliseconds(given->timeout_ms),
                     given->rank, given->world_size};
  });
}

void shim_store_free(Store* store) noexcept { delete store; }

// Both kinds of group end with a collective. After it no rank needs the store, so its server may
// leave at any time.
Failure shim_group_gloo(Store* store, Group** out) noexcept {
  return guarded([&] {
    using Gloo = c10d::ProcessGroupGloo;
    const NoReverseLookups while_meeting;
    auto options = Gloo::Options::create(store->timeout);
    options->devices.push_back(Gloo::createDeviceForHostname(store->address));
    options->threads = 1;
    Group group{c10::make_intrusive<Gloo>(store->next(), store->rank, store->world_size, options), false};
    group.await(*group.backend->barrier());
    *out = new Group(std::move(group));
  });
}

Failure shim_group_nccl(Store* store, int gpu, Group** out) noexcept {
  return guarded([&] {
    using Make = void(const c10::intrusive_ptr<c10d::Store>&, int, int, std::chrono::milliseconds,
                      c10::intrusive_ptr<c10d::Backend>*);
    void* library = dlopen("liborchestrator_nccl.so", RTLD_NOW);
    void* make = library ? dlsym(library, "orchestrator_nccl_backend") : nullptr;
    TORCH_CHECK(make, "NCCL can't be loaded: ", dlerror());
    const NoReverseLookups while_meeting;
    Group group{nullptr, true};
    reinterpret_cast<Make*>(make)(store->next(), store->rank, store->world_size, store->timeout,
                                  &group.backend);
    std::vector<at::Tensor> first{at::zeros({1}, at::Device(at::kCUDA, gpu))};
    group.await(*group.backend->allreduce(first));
    *out = new Group(std::move(group));
  });
}

void shim_group_free(Group* group) noexcept { delete group; }

Failure shim_group_abort(const Group* group) noexcept {
  return guarded([&] {
    if (group->is_nccl) group->backend->abort();
  });
}

Failure shim_sum(const Group* group, const at::Tensor* terms, Additions additions) noexcept {
  return guarded([&] {
    const Order order = additions.list();
    Sum sum(*group, *terms, order);
    sum.add_and_gather(*group, order);
    group->await(*sum.works.back());
  });
}

// Both lists have the number of values for each rank.
Failure shim_exchange(const Group* group, const at::Tensor* received, const int64_t* received_from,
                      const at::Tensor* sent, const int64_t* sent_to) noexcept {
  return guarded([&] {
    const int ranks = group->backend->getSize();
    std::vector<int64_t> from(received_from, received_from + ranks), to(sent_to, sent_to + ranks);
    at::Tensor output = *received, input = *sent;
    group->await(*group->backend->alltoall_base(output, input, from, to));
  });
}

Failure shim_broadcast(const Group* group, const at::Tensor* tensor, uint32_t root) noexcept {
  return guarded([&] {
    c10d::BroadcastOptions options;
    options.rootRank = root;
    c10::NoGradGuard no_grad;
    TORCH_CHECK(tensor->defined(), "the tensor is undefined");
    // Backends read a tensor's memory as one run, whatever its strides say.
    std::vector<at::Tensor> run{tensor->detach().contiguous()};
    group->await(*group->backend->broadcast(run, options));
    if (!tensor->is_contiguous()) tensor->copy_(run[0]);
  });
}

}  // extern "C"

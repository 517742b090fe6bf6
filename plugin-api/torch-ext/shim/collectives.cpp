// Process groups. Only their construction knows which backend stands behind `c10d::Backend`.

#include <dlfcn.h>
#include <netdb.h>

#include <atomic>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "shim.h"

struct Meeting {
  const char* host;
  const char* address;
  int64_t timeout_ms;
  // A bound socket, which the store takes over; negative for a client.
  int listener;
  int rank;
  int world_size;
  uint16_t port;
};

struct Group {
  c10::intrusive_ptr<c10d::Store> store;
  c10::intrusive_ptr<c10d::Backend> backend;
};

namespace {

// While one of these lives, `getnameinfo` gives numbers instead of names.
struct NoReverseLookups {
  static inline std::atomic<int> count{0};
  NoReverseLookups() { ++count; }
  ~NoReverseLookups() { --count; }
};

c10::intrusive_ptr<c10d::Store> open_store(const Meeting& meeting) {
  c10d::TCPStoreOptions options;
  options.port = meeting.port;
  options.timeout = std::chrono::milliseconds(meeting.timeout_ms);
  // The backend's own handshake waits for the other ranks, and doesn't poll.
  options.waitWorkers = false;
  options.isServer = meeting.listener >= 0;
  if (options.isServer) options.masterListenFd = meeting.listener;
  return c10::make_intrusive<c10d::TCPStore>(meeting.host, options);
}

// Backends read a tensor's memory as one run, whatever its strides say.
template <class Start>
void in_place(const at::Tensor& tensor, Start start) {
  c10::NoGradGuard no_grad;
  TORCH_CHECK(tensor.defined(), "the tensor is undefined");
  std::vector<at::Tensor> run{tensor.detach().contiguous()};
  start(run)->wait();
  if (!tensor.is_contiguous()) tensor.copy_(run[0]);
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

Failure shim_group_gloo(const Meeting* meeting, Group** out) noexcept {
  return guarded([&] {
    using Gloo = c10d::ProcessGroupGloo;
    const NoReverseLookups while_meeting;
    auto store = open_store(*meeting);
    auto options = Gloo::Options::create(std::chrono::milliseconds(meeting->timeout_ms));
    options->devices.push_back(Gloo::createDeviceForHostname(meeting->address));
    options->threads = 1;
    auto backend = c10::make_intrusive<Gloo>(store, meeting->rank, meeting->world_size, options);
    // After this no rank needs the store, so its server may leave at any time.
    backend->barrier()->wait();
    *out = new Group{std::move(store), std::move(backend)};
  });
}

void shim_group_free(Group* group) noexcept { delete group; }

Failure shim_all_reduce_sum(const Group* group, const at::Tensor* tensor) noexcept {
  return guarded([&] { in_place(*tensor, [&](auto& run) { return group->backend->allreduce(run); }); });
}

Failure shim_broadcast(const Group* group, const at::Tensor* tensor, uint32_t root) noexcept {
  return guarded([&] {
    c10d::BroadcastOptions options;
    options.rootRank = root;
    in_place(*tensor, [&](auto& run) { return group->backend->broadcast(run, options); });
  });
}

}  // extern "C"

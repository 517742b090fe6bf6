// What the shim's files share. `src/ffi.rs` mirrors every `extern "C"` declaration.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <cstring>
#include <vector>

// Null on success; else a message, which the caller releases with `shim_free_failure`.
using Failure = const char*;

// Borrowed for the length of one call.
struct TensorRefs {
  const at::Tensor* const* data;
  size_t count;

  std::vector<at::Tensor> list() const {
    std::vector<at::Tensor> tensors;
    tensors.reserve(count);
    for (size_t i = 0; i < count; ++i) {
      TORCH_CHECK(data[i]->defined(), "tensor ", i, " is undefined");
      tensors.push_back(*data[i]);
    }
    return tensors;
  }
};

// Describes the exception being handled.
Failure current_failure() noexcept;

// Every entry point that can throw runs inside this, so that no exception reaches Rust.
template <class Body>
Failure guarded(Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_failure();
  }
}

// As `foreach::start_norms`, on the current stream. It is undefined where that gives `None`.
at::Tensor start_norms(const std::vector<at::Tensor>& tensors, double p);

// Whether two tensors of one shape order their elements alike. A dimension of size 1 has no say.
inline bool same_layout(const at::Tensor& a, const at::Tensor& b) {
  for (int64_t d = 0; d < a.dim(); ++d) {
    if (a.size(d) > 1 && a.stride(d) != b.stride(d)) return false;
  }
  return true;
}

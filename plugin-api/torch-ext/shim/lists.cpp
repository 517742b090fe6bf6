// libtorch's `_foreach_*` and `_fused_*` kernels, which work on lists of tensors.

#include <ATen/ops/_foreach_abs.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_clamp_max.h>
#include <ATen/ops/_foreach_clamp_min.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/_foreach_maximum.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_sign.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "shim.h"

// Those in the first line take operands.
enum class Op : int32_t {
  Copy, Add, Lerp, MulEach, DivEach, Maximum, AddProduct, AddQuotient,
  Fill, AddNumber, Mul, ClampMin, ClampMax, Sqrt, Abs, Sign,
};

struct SgdStep {
  double lr, momentum, dampening, weight_decay;
  bool nesterov, maximize, first;
};

struct AdamStep {
  double lr, beta1, beta2, eps, weight_decay, step;
  bool decoupled, maximize;
};

namespace {

using List = std::vector<at::Tensor>;

bool is_integer(const at::Tensor& tensor) { return at::isIntegralType(tensor.scalar_type(), true); }

// Counts are read and written every step; going through the dispatcher would show.
double* host_number(const at::Tensor& tensor) {
  const bool plain = tensor.is_cpu() && tensor.dim() == 0 && tensor.scalar_type() == at::kDouble &&
                     tensor.layout() == at::kStrided && !tensor.is_neg();
  return plain ? tensor.data_ptr<double>() : nullptr;
}

// A batch's few values are read faster here than through the dispatcher.
bool is_host_floats(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.layout() == at::kStrided &&
         tensor.is_contiguous() && !tensor.is_neg() && !tensor._is_zerotensor();
}

// Up to this many values, one thread reads them in less time than a sum takes.
constexpr int64_t FEW = 1 << 18;

// Only an exponent of all ones carries into the sign. Without an early exit, this is vectorised.
[[gnu::target_clones("avx2", "default"), gnu::optimize("O3")]]
bool are_finite(const float* values, int64_t count) {
  uint32_t carries = 0;
  for (int64_t i = 0; i < count; ++i) {
    carries |= (__builtin_bit_cast(uint32_t, values[i]) & 0x7F800000) + 0x00800000;
  }
  return carries >> 31 == 0;
}

// Integer tensors refuse a floating-point scalar, even a whole one.
at::Scalar scalar(double value) {
  const bool whole = std::abs(value) < 1e9 && value == std::trunc(value);
  return whole ? at::Scalar(static_cast<int64_t>(value)) : at::Scalar(value);
}

void check_shapes(const List& to, const List& from) {
  TORCH_CHECK(to.size() == from.size(), "expected ", to.size(), " tensors, but got ", from.size());
  for (size_t i = 0; i < to.size(); ++i) {
    TORCH_CHECK(to[i].sizes() == from[i].sizes(), "tensor ", i, " has shape ", from[i].sizes(),
                " where ", to[i].sizes(), " is expected");
  }
}

bool same_type(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.device() == b.device() && a.layout() == b.layout();
}

List converted(const List& to, List from) {
  for (size_t i = 0; i < to.size(); ++i) {
    if (!same_type(to[i], from[i])) from[i] = from[i].to(to[i].device(), to[i].scalar_type());
  }
  return from;
}

void lerp(const List& to, const List& from, double weight) {
  if (std::none_of(to.begin(), to.end(), is_integer)) return at::_foreach_lerp_(to, from, weight);
  for (size_t i = 0; i < to.size(); ++i) {
    if (is_integer(to[i])) {
      to[i].copy_(to[i].to(at::kDouble).lerp(from[i].to(at::kDouble), weight).round());
    } else {
      to[i].lerp_(from[i], weight);
    }
  }
}

// The tensors that change, and up to two operands for each.
struct Lists {
  List to, a, b;
};

// On a GPU, one odd tensor in a list costs a launch for every tensor. So like go with like.
std::vector<Lists> sorted_by_type(Lists all) {
  if (std::ranges::none_of(all.to, &at::Tensor::is_cuda)) return {std::move(all)};
  std::map<std::tuple<int, at::ScalarType, at::ScalarType, bool>, Lists> groups;
  for (size_t i = 0; i < all.to.size(); ++i) {
    const at::Tensor &to = all.to[i], &a = all.a.empty() ? to : all.a[i];
    const bool is_odd = to.device() != a.device() || !to.is_non_overlapping_and_dense() ||
                        a.layout() != at::kStrided || !same_layout(to, a);
    Lists& group = groups[{to.get_device(), to.scalar_type(), a.scalar_type(), is_odd}];
    group.to.push_back(to);
    if (!all.a.empty()) group.a.push_back(a);
    if (!all.b.empty()) group.b.push_back(all.b[i]);
  }
  std::vector<Lists> sorted;
  for (auto& [_, group] : groups) sorted.push_back(std::move(group));
  return sorted;
}

void apply(Op op, const Lists& lists, double value) {
  const auto& [to, a, b] = lists;
  switch (op) {
    case Op::Copy: return at::_foreach_copy_(to, a);
    case Op::Add: return at::_foreach_add_(to, converted(to, a), scalar(value));
    case Op::Lerp: return lerp(to, converted(to, a), value);
    case Op::MulEach: return at::_foreach_mul_(to, converted(to, a));
    case Op::DivEach: return at::_foreach_div_(to, converted(to, a));
    case Op::Maximum: return at::_foreach_maximum_(to, converted(to, a));
    case Op::AddProduct: return at::_foreach_addcmul_(to, converted(to, a), converted(to, b), value);
    case Op::AddQuotient: return at::_foreach_addcdiv_(to, converted(to, a), converted(to, b), value);
    case Op::AddNumber: return at::_foreach_add_(to, scalar(value));
    case Op::Mul: return at::_foreach_mul_(to, scalar(value));
    case Op::ClampMin: return at::_foreach_clamp_min_(to, scalar(value));
    case Op::ClampMax: return at::_foreach_clamp_max_(to, scalar(value));
    case Op::Sqrt: return at::_foreach_sqrt_(to);
    case Op::Abs: return at::_foreach_abs_(to);
    case Op::Sign: return at::_foreach_sign_(to);
    case Op::Fill:
      for (const auto& tensor : to) {
        if (double* number = host_number(tensor)) {
          *number = value;
        } else {
          tensor.fill_(value);
        }
      }
  }
}

// Reads one-element tensors, waiting once for each device.
void read_numbers(const List& numbers, double* out) {
  std::vector<bool> read(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i].is_cpu()) {
      const double* number = host_number(numbers[i]);
      out[i] = number ? *number : numbers[i].item<double>();
    } else if (!read[i]) {
      List together;
      std::vector<size_t> slots;
      for (size_t j = i; j < numbers.size(); ++j) {
        if (!same_type(numbers[i], numbers[j])) continue;
        together.push_back(numbers[j].reshape({}));
        slots.push_back(j);
        read[j] = true;
      }
      const auto host = at::stack(together).to(at::kCPU, at::kDouble);
      for (size_t k = 0; k < slots.size(); ++k) out[slots[k]] = host.data_ptr<double>()[k];
    }
  }
}

// The CPU's fused kernels walk raw memory and check nothing: a channels-last parameter with a
// contiguous gradient is updated with the wrong elements. This gives them lists that line up,
// through copies where need be.
class LinedUp {
 public:
  explicit LinedUp(TensorRefs refs) : parameters(refs.list()) {
    for (auto& parameter : parameters) {
      TORCH_CHECK(same_type(parameter, parameters[0]) && parameter.layout() == at::kStrided,
                  "parameters that step together must be dense, with one type and one device");
      if (!parameter.is_non_overlapping_and_dense()) stand_in(parameter, parameter);
    }
  }

  List beside(TensorRefs refs) {
    List tensors = refs.list();
    check_shapes(parameters, tensors);
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (!same_type(tensors[i], parameters[i]) || !same_layout(tensors[i], parameters[i])) {
        stand_in(tensors[i], parameters[i]);
      }
    }
    return tensors;
  }

  // The same, for tensors whose changes nobody needs.
  List scratch(TensorRefs refs) {
    const size_t kept = copies_.size();
    List tensors = beside(refs);
    copies_.resize(kept);
    return tensors;
  }

  void write_back() const {
    for (const auto& [original, copy] : copies_) original.copy_(copy);
  }

  List parameters;

 private:
  void stand_in(at::Tensor& tensor, const at::Tensor& like) {
    auto copy = at::empty_like(like).copy_(tensor);
    copies_.emplace_back(tensor, copy);
    tensor = copy;
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
};

}  // namespace

at::Tensor start_norms(const List& tensors, double p) {
  // Scaling a half-precision gradient afterwards could overflow what its norm had found finite.
  const auto fits = [&](const at::Tensor& tensor) {
    return tensor.is_cuda() && same_type(tensor, tensors[0]) && tensor.numel() > 0 &&
           tensor.is_floating_point() && tensor.scalar_type() != at::kHalf;
  };
  if (tensors.empty() || !std::ranges::all_of(tensors, fits)) return {};
  c10::NoGradGuard no_grad;
  const auto type = c10::promoteTypes(tensors[0].scalar_type(), at::kFloat);
  return at::stack(at::_foreach_norm(tensors, p, type)).to(at::kCPU, /*non_blocking=*/true);
}

extern "C" {

Failure shim_foreach(Op op, TensorRefs targets, TensorRefs a, TensorRefs b, double value) noexcept {
  return guarded([&] {
    if (targets.count == 0 && a.count == 0 && b.count == 0) return;
    c10::NoGradGuard no_grad;
    Lists all{targets.list(), a.list(), b.list()};
    if (op <= Op::AddQuotient) check_shapes(all.to, all.a);
    if (op == Op::AddProduct || op == Op::AddQuotient) check_shapes(all.to, all.b);
    for (const Lists& alike : sorted_by_type(std::move(all))) apply(op, alike, value);
  });
}

// `out` has one slot per tensor, here and in the next two.
Failure shim_numbers(TensorRefs tensors, double* out) noexcept {
  return guarded([&] { read_numbers(tensors.list(), out); });
}

Failure shim_totals(TensorRefs refs, double* out) noexcept {
  return guarded([&] {
    c10::NoGradGuard no_grad;
    List totals;
    std::vector<size_t> slots;
    const List tensors = refs.list();
    for (size_t i = 0; i < tensors.size(); ++i) {
      const at::Tensor& tensor = tensors[i];
      if (is_host_floats(tensor)) {
        const float* values = tensor.const_data_ptr<float>();
        out[i] = std::accumulate(values, values + tensor.numel(), 0.0);
      } else {
        totals.push_back(tensor.sum(at::kDouble));
        slots.push_back(i);
      }
    }
    std::vector<double> numbers(totals.size());
    read_numbers(totals, numbers.data());
    for (size_t k = 0; k < slots.size(); ++k) out[slots[k]] = numbers[k];
  });
}

Failure shim_norms(TensorRefs refs, double p, double* out) noexcept {
  return guarded([&] {
    if (refs.count == 0) return;
    c10::NoGradGuard no_grad;
    List tensors = refs.list();
    for (auto& tensor : tensors) {
      if (tensor.numel() == 0) tensor = tensor.new_zeros({1});
      if (is_integer(tensor) || tensor.element_size() < 4) tensor = tensor.to(at::kFloat);
    }
    read_numbers(at::_foreach_norm(tensors, p), out);
    for (size_t i = 0; i < tensors.size(); ++i) {
      // The powers of finite floats can overflow where the norm itself doesn't.
      if (std::isinf(out[i])) out[i] = tensors[i].abs().to(at::kDouble).norm(p).item<double>();
    }
  });
}

Failure shim_start_norms(TensorRefs refs, double p, at::Tensor** out) noexcept {
  return guarded([&] {
    if (auto norms = start_norms(refs.list(), p); norms.defined()) *out = new at::Tensor(norms);
  });
}

Failure shim_all_finite(TensorRefs refs, bool* out) noexcept {
  return guarded([&] {
    c10::NoGradGuard no_grad;
    List tensors = refs.list(), sums;
    *out = true;
    std::erase_if(tensors, [&](const at::Tensor& tensor) {
      if (!is_host_floats(tensor) || tensor.numel() > FEW) return is_integer(tensor);
      *out &= are_finite(tensor.const_data_ptr<float>(), tensor.numel());
      return true;
    });
    const auto is_on_gpu = [](const at::Tensor& tensor) { return tensor.is_cuda(); };
    if (!tensors.empty() && std::all_of(tensors.begin(), tensors.end(), is_on_gpu)) {
      // One kernel for all, where a sum would take one each.
      sums = at::_foreach_norm(tensors, 1);
    } else {
      for (const auto& tensor : tensors) {
        sums.push_back(tensor.scalar_type() == at::kHalf ? tensor.sum(at::kFloat) : tensor.sum());
      }
    }
    std::vector<double> totals(sums.size());
    read_numbers(sums, totals.data());
    for (size_t i = 0; *out && i < totals.size(); ++i) {
      // A finite sum proves it. Any other may just have overflowed.
      *out = std::isfinite(totals[i]) || tensors[i].isfinite().all().item<bool>();
    }
  });
}

Failure shim_fused_sgd(TensorRefs parameters, TensorRefs gradients, TensorRefs buffers,
                       const SgdStep* s) noexcept {
  return guarded([&] {
    if (parameters.count == 0) return;
    c10::NoGradGuard no_grad;
    LinedUp lists(parameters);
    at::_fused_sgd_(lists.parameters, lists.scratch(gradients),
                    s->momentum != 0 ? lists.beside(buffers) : List(), s->weight_decay, s->momentum,
                    s->lr, s->dampening, s->nesterov, s->maximize, s->first && s->momentum != 0);
    lists.write_back();
  });
}

Failure shim_fused_adam(TensorRefs parameters, TensorRefs gradients, TensorRefs means,
                        TensorRefs squares, TensorRefs maxima, TensorRefs counter,
                        const AdamStep* s) noexcept {
  return guarded([&] {
    if (parameters.count == 0) return;
    c10::NoGradGuard no_grad;
    LinedUp lists(parameters);
    const bool amsgrad = maxima.count != 0;
    const List g = lists.scratch(gradients), m = lists.beside(means), v = lists.beside(squares);
    const List top = amsgrad ? lists.beside(maxima) : List();
    const List& p = lists.parameters;
    const List steps(p.size(), counter.list().at(0));
    if (is_host_floats(steps[0])) {
      *steps[0].data_ptr<float>() = s->step;
    } else {
      steps[0].fill_(s->step);
    }
    if (s->decoupled) {
      at::_fused_adamw_(p, g, m, v, top, steps, s->lr, s->beta1, s->beta2, s->weight_decay, s->eps,
                        amsgrad, s->maximize);
    } else {
      at::_fused_adam_(p, g, m, v, top, steps, s->lr, s->beta1, s->beta2, s->weight_decay, s->eps,
                       amsgrad, s->maximize);
    }
    lists.write_back();
  });
}

}  // extern "C"

// What the files with kernels share.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "simulator.h"

namespace simulator {

using Operator = c10::OperatorHandle;
using Stack = torch::jit::Stack;

// A kernel calls the CPU's, which must record no graph and cast nothing.
struct BelowAutograd : c10::impl::ExcludeDispatchKeyGuard {
  BelowAutograd()
      : ExcludeDispatchKeyGuard(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                c10::autocast_dispatch_keyset) {}
};

// Replaces each tensor in the value, which may be a list of them.
c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& change);

// The argument of that name, while the call is on the stack; else null.
c10::IValue* argument(const Operator& op, Stack* stack, const char* name);

void run_on_cpu(const Operator& op, Stack* stack);
void run_on_lists(const Operator& op, Stack* stack);
void run_copy(const Operator& op, Stack* stack);
void run_recurrent(const Operator& op, Stack* stack);
void flatten_weights(const Operator& op, Stack* stack);

}  // namespace simulator

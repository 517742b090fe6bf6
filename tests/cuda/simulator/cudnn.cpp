// Recurrent layers, with what cuDNN's ask of their callers.
#include <ATen/ops/empty.h>

#include "operators.h"

namespace simulator {

// It stands above autograd, which follows the tensors to the CPU and back.
void run_recurrent(const Operator& op, Stack* stack) {
  const auto weights = argument(op, stack, "params")->toTensorVector();
  const bool trains = argument(op, stack, "train")->toBool();
  const c10::Device device = weights.at(0).device();
  if (!weights.front().is_alias_of(weights.back())) trace("repack");
  for (auto value = stack->end() - op.schema().arguments().size(); value != stack->end(); ++value) {
    *value = map_tensors(*value, [](const at::Tensor& tensor) { return tensor.cpu(); });
  }
  op.callBoxed(stack);
  for (auto value = stack->end() - op.schema().returns().size(); value != stack->end(); ++value) {
    const at::Tensor result = value->toTensor().to(device);
    if (!trains && result.requires_grad()) {
      result.register_hook([](const at::Tensor&) {
        TORCH_CHECK(false, "cudnn RNN backward can only be called in training mode");
      });
    }
    *value = result;
  }
}

void flatten_weights(const Operator& op, Stack* stack) {
  const auto number = [&](const char* name) { return argument(op, stack, name)->toInt(); };
  const auto weights = argument(op, stack, "weight_arr")->toTensorVector();
  const int64_t gates = std::array{1, 1, 4, 3}.at(number("mode")), hidden = number("hidden_size");
  const int64_t directions = 1 + argument(op, stack, "bidirectional")->toBool();
  const int64_t state = number("proj_size") > 0 ? number("proj_size") : hidden;
  const std::vector<int64_t> first{gates * hidden, number("input_size")};
  TORCH_CHECK(weights.size() == number("num_layers") * directions * number("weight_stride0") &&
                  weights[0].sizes() == first && weights[1].size(1) == state,
              "cuDNN was told of another layer than these weights make");

  int64_t end = 0;
  for (const auto& weight : weights) end += weight.numel();
  const at::Tensor flat = at::empty({end}, weights[0].options());
  end = 0;
  for (const auto& weight : weights) {
    weight.set_(flat.narrow(0, end, weight.numel()).view_as(weight).copy_(weight));
    end += weight.numel();
  }
  torch::jit::drop(stack, op.schema().arguments().size());
  stack->push_back(flat);
}

}  // namespace simulator

// What a module needs to run on the device that it was loaded to, beyond having its tensors there.
#pragma once

#include <ATen/ops/_cudnn_rnn_flatten_weight.h>
#include <ATen/ops/cudnn_is_acceptable.h>

#include "graphs.h"

// Tracing writes the devices that it met into the code.
inline void move_traced_code(jit::Graph& graph, c10::Device device) {
  for_each_node(graph.block(), [&](jit::Node* node) {
    if (!node->kind().is_aten() || !is_traced(node)) return;
    const jit::WithInsertPoint before(node);
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (node->input(i)->type()->cast<c10::DeviceObjType>()) {
        node->replaceInput(i, graph.insertConstant(device));
      }
    }
    // These lengths were on the CPU on purpose.
    if (node->kind() == c10::Symbol::aten("_pack_padded_sequence")) {
      node->replaceInput(1, graph.insert(c10::Symbol::aten("cpu"), {node->input(1)}));
    }
  });
}

// cuDNN can't differentiate a recurrent layer in eval mode. Train mode without dropout is the same.
inline void differentiate_recurrent_layers(jit::Graph& graph) {
  static const std::set<std::string> recurrent{"lstm", "gru", "rnn_tanh", "rnn_relu"};
  for_each_node(graph.block(), [&](jit::Node* node) {
    if (!node->kind().is_aten() || !recurrent.contains(node->kind().toUnqualString())) return;
    const int train = node->schema().argumentIndexWithName("train").value();
    const int dropout = node->schema().argumentIndexWithName("dropout").value();
    const jit::WithInsertPoint before(node);
    jit::Value* trains = node->input(train);
    jit::Value* share = graph.insert(c10::aten::Float, {trains});
    jit::Value* has_graph = graph.insert(c10::Symbol::aten("is_grad_enabled"), {});
    node->replaceInput(dropout, graph.insert(c10::aten::mul, {node->input(dropout), share}));
    node->replaceInput(train, graph.insert(c10::aten::__or__, {trains, has_graph}));
  });
}

// As `flatten_parameters`, which a script lacks. Otherwise cuDNN copies the weights at each call.
inline void flatten_recurrent_weights(const jit::Module& module) {
  std::vector<at::Tensor> weights;
  int64_t layers = 0;
  for (; module.hasattr(c10::str("weight_hh_l", layers)); ++layers) {
    for (const char* direction : {"", "_reverse"}) {
      for (const char* kind : {"weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"}) {
        const auto slot = module.type()->findAttributeSlot(c10::str(kind, "_l", layers, direction));
        if (!slot) continue;
        if (!module.type()->is_parameter(*slot)) return;
        weights.push_back(module._ivalue()->getSlot(*slot).toTensor());
      }
    }
  }
  std::set<const void*> distinct;
  for (const at::Tensor& weight : weights) distinct.insert(weight.const_data_ptr());
  if (weights.size() < 2 || distinct.size() < weights.size()) return;
  if (!at::cudnn_is_acceptable(weights[0])) return;

  const bool is_bidirectional = module.hasattr("weight_hh_l0_reverse");
  const int64_t each = weights.size() / (layers * (1 + is_bidirectional));
  const bool projects = module.hasattr("weight_hr_l0");
  const int64_t hidden = weights[projects ? each - 1 : 1].size(1);
  // cuDNN's numbers for a plain layer, a GRU and an LSTM, by their gates.
  const std::map<int64_t, int64_t> modes{{1, 1}, {3, 3}, {4, 2}};
  const auto mode = modes.find(weights[1].size(0) / hidden);
  if (mode == modes.end()) return;
  const c10::NoGradGuard no_grad;
  at::_cudnn_rnn_flatten_weight(weights, each, weights[0].size(1), mode->second, hidden,
                                projects ? weights[1].size(1) : 0, layers, false, is_bidirectional);
}

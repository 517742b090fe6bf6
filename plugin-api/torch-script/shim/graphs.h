// What a module's code reveals, and the change that is made to it on any device.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <set>

namespace jit = torch::jit;

// Nested blocks included. `visit` may insert nodes.
template <class Visit>
void for_each_node(jit::Block* block, const Visit& visit) {
  const std::vector<jit::Node*> nodes(block->nodes().begin(), block->nodes().end());
  for (jit::Node* node : nodes) {
    visit(node);
    for (jit::Block* inner : node->blocks()) for_each_node(inner, visit);
  }
}

// A file doesn't say how it was made. But where a scripted operation points into its Python
// source, a traced one has a whole stack trace, of lines such as "net.py(12): forward".
inline bool is_traced(const jit::Node* node) {
  const auto origin = node->sourceRange().findSourceRangeThatGenerated();
  if (!origin || !origin->source() || origin->start() != 0) return false;
  const std::string text = origin->text().str();
  const size_t close = text.find("): ");
  if (close == std::string::npos || close > text.find('\n')) return false;
  const size_t open = text.find_last_not_of("0123456789", close - 1);
  return open != std::string::npos && open + 1 < close && text[open] == '(';
}

inline bool is_named(const c10::TypePtr& type, const char* part) {
  const auto known = type->cast<c10::ClassType>();
  return known && known->name() && known->name()->name().find(part) != std::string::npos;
}

struct Survey {
  bool has_traced_code = false;
  bool has_autocast_block = false;
  // The attributes that some method assigns to, each with the type of its module.
  std::set<std::pair<const c10::Type*, std::string>> assigned;

  void add(jit::Function& method) {
    method.ensure_defined();
    for_each_node(jit::toGraphFunction(method).graph()->block(), [&](jit::Node* node) {
      if (node->kind() == c10::prim::SetAttr) {
        assigned.emplace(node->input(0)->type().get(), node->s(c10::attr::name));
      } else if (node->kind() == c10::prim::Enter) {
        has_autocast_block |= is_named(node->input(0)->type(), "autocast");
      } else if (node->kind().is_aten() && !has_traced_code) {
        has_traced_code = is_traced(node);
      }
    });
  }
};

// PyTorch's batch norm refuses to train on one value a channel, which the end of an epoch can
// leave a process with. Makes it use its running statistics then, as the toolbox's layer does.
inline void spare_single_values(const c10::ClassTypePtr& type) {
  jit::Function* forward = type->findMethod("forward");
  if (!forward || !is_named(type, "BatchNorm") || !type->hasAttribute("running_var")) return;
  const auto graph = jit::toGraphFunction(*forward).graph();
  if (graph->inputs().size() < 2 || !graph->inputs()[1]->type()->cast<c10::TensorType>()) return;
  jit::Value* input = graph->inputs()[1];
  for_each_node(graph->block(), [&](jit::Node* node) {
    if (node->kind() != c10::prim::GetAttr || node->s(c10::attr::name) != "training") return;
    const jit::WithInsertPoint after(node->next());
    jit::Value* values = graph->insert(c10::Symbol::aten("numel"), {input});
    jit::Value* channels = graph->insert(c10::aten::size, {input, 1});
    jit::Value* has_several = graph->insert(c10::aten::gt, {values, channels});
    jit::Value* trains = graph->insert(c10::aten::__and__, {node->output(), has_several});
    node->output()->replaceAllUsesAfterNodeWith(trains->node(), trains);
  });
}

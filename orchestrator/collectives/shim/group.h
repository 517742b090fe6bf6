// A process group, as `collectives.cpp` and `buckets.cpp` see it.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

struct Group {
  c10::intrusive_ptr<c10d::Backend> backend;
  bool is_nccl;

  // Returns once the host has seen the work succeed.
  void await(c10d::Work& work) const;
};

// Each is the row and rank of a term, and then of the one to add to it.
using Order = std::vector<std::array<int64_t, 4>>;

struct Additions {
  const std::array<int64_t, 4>* data;
  size_t count;

  Order list() const { return Order(data, data + count); }
};

// A sum on its way. A backend's own adds in an order that depends on the ranks. For a given order,
// each rank instead gets a part of every term and adds those up, and then all gather the parts.
// With one row, that sends as much as a ring does.
struct Sum {
  // The first row gets the sum.
  at::Tensor terms;
  // By row and rank. It is undefined for the backend's own sum.
  at::Tensor parts;
  std::vector<c10::intrusive_ptr<c10d::Work>> works;

  Sum(const Group& group, const at::Tensor& terms, const Order& order);
  // The second half. Over Gloo it waits for the first; over NCCL, only the current stream does.
  void add_and_gather(const Group& group, const Order& order);
};

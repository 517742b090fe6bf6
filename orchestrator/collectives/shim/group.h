// A process group, as `collectives.cpp` and `buckets.cpp` see it.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

struct Group {
  c10::intrusive_ptr<c10d::Backend> backend;
  bool is_nccl;

  // Returns once the host has seen the work succeed.
  void await(c10d::Work& work) const;
};

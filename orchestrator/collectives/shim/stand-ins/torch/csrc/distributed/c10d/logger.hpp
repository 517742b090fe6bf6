// The real one brings in most of libtorch. ProcessGroupGloo holds only a pointer to this, which
// its constructor, inside libtorch, makes from the real definition.
#pragma once

namespace c10d {
struct ProcessGroupStatus {};
}  // namespace c10d

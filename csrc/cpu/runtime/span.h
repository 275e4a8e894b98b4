// How one record of a plan refers to others.
#pragma once

#include <cstdint>

namespace layoutops {

using Index = std::int64_t;
using Byte = unsigned char;

// Items stored elsewhere in the same plan, found relative to the Span itself. A record that a step
// may lack is a Span of one or none.
template <class T>
struct Span {
  Index distance_words;
  Index size;

  const T* begin() const { return reinterpret_cast<const T*>(&distance_words + distance_words); }
  const T* end() const { return begin() + size; }
  const T& operator[](Index i) const { return begin()[i]; }
  const T* operator->() const { return begin(); }

  // For items of a type that another field tells.
  template <class Item>
  const Item* as() const {
    return reinterpret_cast<const Item*>(begin());
  }

  // The items must lie in the same object as the Span.
  void point_at(const T* first, Index count) {
    distance_words = reinterpret_cast<const Index*>(first) - &distance_words;
    size = count;
  }
};

}  // namespace layoutops

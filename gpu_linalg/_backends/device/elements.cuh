// The element types, and visiting each entry of strided arrays. walks.py fills these structs.
#pragma once

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned uint32;
typedef unsigned long long uint64;

// NVRTC comes without CUDA's headers.
struct half {
  unsigned short bits;
};

__device__ inline float widened(half value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

template <class T>
__device__ inline T widened(T value) {
  return value;
}

template <class T>
__device__ inline void store(half* target, T value) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(target->bits) : "f"(static_cast<float>(value)));
}

template <class Target, class T>
__device__ inline void store(Target* target, T value) {
  *target = static_cast<Target>(value);
}

constexpr int MOST_DIMENSIONS = 5, THREADS = 256, ENTRIES_PER_THREAD = 4;

// Dimensions are listed innermost first.
struct Index {
  unsigned along[MOST_DIMENSIONS];
};

struct Extents {
  unsigned count;
  struct {
    unsigned value, multiplier, shift;
  } sizes[MOST_DIMENSIONS];

  // Of the entry with this number in C order.
  template <int USED>
  __device__ Index index(unsigned number) const {
    Index index = {};
#pragma unroll
    for (int d = 0; d < USED - 1; ++d) {
      const unsigned quotient = (__umulhi(number, sizes[d].multiplier) + number) >> sizes[d].shift;
      index.along[d] = number - quotient * sizes[d].value;
      number = quotient;
    }
    index.along[USED - 1] = number;
    return index;
  }
};

template <class T>
struct Strided {
  T* first;
  int64 strides[MOST_DIMENSIONS];

  template <int USED>
  __device__ T* at(const Index& index) const {
    int64 offset = 0;
#pragma unroll
    for (int d = 0; d < USED; ++d) offset += strides[d] * index.along[d];
    return first + offset;
  }
};

// The number of one of a thread's entries. Neighbouring threads take neighbouring ones.
__device__ inline unsigned entry(int turn) { return (blockIdx.x * ENTRIES_PER_THREAD + turn) * THREADS + threadIdx.x; }

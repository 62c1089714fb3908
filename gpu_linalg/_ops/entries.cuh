// Reading and writing a few entries of arrays whose type and number of dimensions are known only at run time, so that
// one compiled module serves them all. A thread's loads are issued together, and wait for memory only once.
#pragma once
#include "elements.cuh"

// As in entries.py.
enum Type { FLOAT64, FLOAT32, INT64, BOOL, INT32 };

constexpr int64 LEAST_INT64 = -9223372036854775807LL - 1, GREATEST_INT64 = 9223372036854775807LL;

#define EACH(turn, count) _Pragma("unroll") for (int turn = 0; turn < (count); ++turn)

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }
__device__ inline double not_a_number() { return __longlong_as_double(0x7ff8000000000000LL); }

// As in NumPy, a NaN wins, and integers wrap round.
template <class T>
__device__ inline T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T>
__device__ inline T smaller(T a, T b) { return a < b || a != a ? a : b; }
__device__ inline double plus(double a, double b) { return a + b; }
__device__ inline int64 plus(int64 a, int64 b) { return uint64(a) + uint64(b); }
__device__ inline double times(double a, double b) { return a * b; }
__device__ inline int64 times(int64 a, int64 b) { return uint64(a) * uint64(b); }

// What has no such integer becomes the least one, as on x86.
__device__ inline int64 truncated(double value) { return fabs(value) < 0x1p63 ? int64(value) : LEAST_INT64; }
__device__ inline int64 truncated(int64 value) { return value; }

// Adds where the entries with these numbers lie, counted in entries from the array's first.
template <int N>
__device__ __forceinline__ void locate(const Extents& extents, int dimensions, const Strided<char>& array,
                                       const unsigned (&numbers)[N], int64 (&offsets)[N]) {
  if (dimensions == 1) {
    EACH(turn, N) offsets[turn] += array.strides[0] * numbers[turn];
    return;
  }
  unsigned left[N];
  EACH(turn, N) left[turn] = numbers[turn];
#pragma unroll 1
  for (int d = 0; d < dimensions - 1; ++d) {
    EACH(turn, N) {
      const unsigned quotient = (__umulhi(left[turn], extents.sizes[d].multiplier) + left[turn]) >> extents.sizes[d].shift;
      offsets[turn] += array.strides[d] * (left[turn] - quotient * extents.sizes[d].value);
      left[turn] = quotient;
    }
  }
  EACH(turn, N) offsets[turn] += array.strides[dimensions - 1] * left[turn];
}

template <class Stored, class T, int N>
__device__ __forceinline__ void read_as(const char* first, const int64 (&offsets)[N], T (&values)[N]) {
  EACH(turn, N) values[turn] = T(reinterpret_cast<const Stored*>(first)[offsets[turn]]);
}

template <class T, int N>
__device__ __forceinline__ void read(const char* first, int type, const int64 (&offsets)[N], T (&values)[N]) {
  if (type == FLOAT64) read_as<double>(first, offsets, values);
  else if (type == FLOAT32) read_as<float>(first, offsets, values);
  else if (type == INT64) read_as<int64>(first, offsets, values);
  else if (type == INT32) read_as<int32>(first, offsets, values);
  else EACH(turn, N) values[turn] = first[offsets[turn]] != 0;
}

template <class T, int N>
__device__ __forceinline__ void write(char* first, int type, const int64 (&offsets)[N], const T (&values)[N]) {
  if (type == FLOAT64) EACH(turn, N) reinterpret_cast<double*>(first)[offsets[turn]] = double(values[turn]);
  else if (type == FLOAT32) EACH(turn, N) reinterpret_cast<float*>(first)[offsets[turn]] = float(values[turn]);
  else if (type == INT64) EACH(turn, N) reinterpret_cast<int64*>(first)[offsets[turn]] = truncated(values[turn]);
  else EACH(turn, N) first[offsets[turn]] = values[turn] != 0;
}

// Raises each of two floats to the largest magnitude in its gapless array, or to NaN. A grid's row takes one array.
#include "elements.cuh"

struct Search {
  const ELEMENT* arrays[2];
  int64 counts[2];
  unsigned* largest;  // without their signs, floats are in the order of their bits, and NaN comes last
};

constexpr int IN_FLIGHT = 8;

extern "C" __global__ void largest(const Search job) {
  const ELEMENT* values = blockIdx.y ? job.arrays[1] : job.arrays[0];
  const int64 count = blockIdx.y ? job.counts[1] : job.counts[0];
  unsigned bits = 0;
  for (int64 at = blockIdx.x * THREADS * IN_FLIGHT + threadIdx.x; at < count; at += gridDim.x * THREADS * IN_FLIGHT) {
#pragma unroll
    for (int turn = 0; turn < IN_FLIGHT; ++turn) {
      const float value = widened(values[min(at + turn * THREADS, count - 1)]);
      bits = max(bits, __float_as_uint(value) & 0x7fffffff);
    }
  }
  for (int lanes = 16; lanes; lanes /= 2) bits = max(bits, __shfl_xor_sync(~0u, bits, lanes));
  if (threadIdx.x % 32 == 0 && bits > job.largest[blockIdx.y]) atomicMax(job.largest + blockIdx.y, bits);
}

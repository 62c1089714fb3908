// Says of each filter, a gapless row of `depth` weights, whether any is infinite or NaN. A block takes one filter.
#include "elements.cuh"

struct Filters {
  const ELEMENT* weights;
  int64* special;
  int64 depth;
};

extern "C" __global__ void special_filters(const Filters job) {
  bool found = false;
  for (int64 at = threadIdx.x; at < job.depth; at += THREADS) {
    found |= !isfinite(widened(job.weights[blockIdx.x * job.depth + at]));
  }
  found = __syncthreads_or(found);
  if (threadIdx.x == 0) job.special[blockIdx.x] = found;
}

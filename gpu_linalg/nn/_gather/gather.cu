// tile[k, j] = data[rows[k] + columns[j]]. A thread takes one column, in every gridDim.y-th row.
#include "elements.cuh"

struct Gathering {
  ELEMENT* tile;
  const ELEMENT* data;
  const unsigned long long *rows, *columns;  // only their sums are in range, so they may wrap round
  int64 height, width, pitch;
};

extern "C" __global__ void gather(const Gathering job) {
  const int64 column = 1LL * blockIdx.x * THREADS + threadIdx.x;
  if (column >= job.width) return;
  const unsigned long long offset = job.columns[column];
  const ELEMENT* __restrict__ data = job.data;
  const unsigned long long* __restrict__ rows = job.rows;
  ELEMENT* __restrict__ target = job.tile + column;
#pragma unroll 4
  for (int64 row = blockIdx.y; row < job.height; row += gridDim.y) target[row * job.pitch] = data[rows[row] + offset];
}

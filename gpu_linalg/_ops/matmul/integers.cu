// A matrix of small integers, of type SOURCE, times a vector of type REAL. integers.py fills the struct.
#include "elements.cuh"

constexpr int TURNS = 8, FEWEST_LANES = 8;
// On a multiprocessor at once. With more, a thread lacks the registers to have all its loads under way together.
constexpr int BLOCKS = 3;

// A block has `lanes` threads along the terms for each of its slots, and a slot takes TURNS rows.
struct Product {
  const void* matrix;
  const REAL* vector;  // null stands for ones
  void* out;
  int64 rows, terms, terms_per_part;
  int64 down, across, vector_step, out_step, part_step;
  int lanes, lanes_adjoin, adds;
};

// No atomics, so the order of the sums follows from the job alone.
template <class Entry, class Result>
__device__ __forceinline__ void multiply(const Product& job) {
  __shared__ double shares[TURNS * (THREADS + THREADS / FEWEST_LANES)];
  const int thread = threadIdx.x, lanes = job.lanes, slots = THREADS / lanes;
  const int lane = job.lanes_adjoin ? thread % lanes : thread / slots;
  const int slot = job.lanes_adjoin ? thread / lanes : thread % slots;
  const int64 origin = int64(blockIdx.x) * slots * TURNS;

  const Entry* rows[TURNS];
  double sums[TURNS] = {};
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    rows[turn] = static_cast<const Entry*>(job.matrix) + min(origin + slot + turn * slots, job.rows - 1) * job.down;
  }
  const int64 end = min(job.terms, (blockIdx.y + 1) * job.terms_per_part);
#pragma unroll 1
  for (int64 term = blockIdx.y * job.terms_per_part + lane; term < end; term += lanes) {
    Entry entries[TURNS];  // all are asked for before the first is used
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) entries[turn] = rows[turn][term * job.across];
    const double factor = job.vector ? job.vector[term * job.vector_step] : 1;
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) sums[turn] += entries[turn] * factor;
  }

#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) shares[(slot + turn * slots) * (lanes + 1) + lane] = sums[turn];
  __syncthreads();
  if (thread < slots * TURNS && origin + thread < job.rows) {
    double total = 0;
    for (int other = 0; other < lanes; ++other) total += shares[thread * (lanes + 1) + other];
    Result* target = static_cast<Result*>(job.out) + (origin + thread) * job.out_step + blockIdx.y * job.part_step;
    *target = job.adds ? *target + total : total;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) sum_whole(const Product job) {
  multiply<SOURCE, REAL>(job);
}

// Few long rows are summed in parts, which are then added up.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) sum_parts(const Product job) {
  multiply<SOURCE, double>(job);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) join_parts(const Product job) {
  multiply<double, REAL>(job);
}

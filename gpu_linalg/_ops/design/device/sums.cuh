// The running sums of a table's cells. There are several copies of them, so that a common level's additions do not all
// wait for one address. tabulate.py fills these structs.
#pragma once
#include "axes.cuh"

// Additions of integers give the same bits in any order. So under `deterministic` a first pass finds each cell's
// largest exponent, and a second adds the values as two integer limbs below that.
enum Pass { FLOATS, PEAKS, LIMBS };
constexpr unsigned NOT_FINITE = 0x7ff, ABOVE = 1, BELOW = 2;

constexpr int MOST_VOTES = 4;
constexpr unsigned NO_CELL = ~0u;

struct Sums {
  uint64 *highs, *lows;  // in the pass FLOATS, the highs are doubles and there is nothing else
  unsigned* peaks;
  unsigned cells, copies;
  int pass, limb_bits;

  // Of a high limb's last bit.
  __device__ int exponent(unsigned peak) const { return int(peak) - 1022 - limb_bits; }

  __device__ __forceinline__ void add(unsigned cell, double value) const {
    if (pass == FLOATS) {
      atomicAdd(reinterpret_cast<double*>(highs) + cell, touched(value));
      return;
    }
    // In the first pass this may be out of date, and so too small, which only costs an atomic.
    const unsigned peak = peaks[cell], own = max(unsigned(__double_as_longlong(value) >> 52) & NOT_FINITE, 1u);
    if (pass == PEAKS) {
      if (own > peak) atomicMax(peaks + cell, own);
    } else if (peak != NOT_FINITE) {
      const double scaled = ldexp(value, -exponent(peak)), high = rint(scaled);
      const int64 low = int64(rint((scaled - high) * double(1LL << limb_bits)));
      atomicAdd(highs + cell, uint64(int64(high)));
      if (low) atomicAdd(lows + cell, uint64(low));
    } else if (own == NOT_FINITE) {
      atomicOr(highs + cell, uint64(value > 0 ? ABOVE : value < 0 ? BELOW : ABOVE | BELOW));
    }
  }

  __device__ __forceinline__ double value(unsigned cell) const {
    const int64 high = highs[cell];
    if (pass == FLOATS) return __longlong_as_double(high);
    const unsigned peak = peaks[cell];
    const double limbs = double(high) + double(int64(lows[cell])) / double(1LL << limb_bits);
    if (peak == NOT_FINITE) return high == ABOVE ? infinity() : high == BELOW ? -infinity() : not_a_number();
    return peak ? touched(ldexp(limbs, exponent(peak))) : untouched();
  }

  __device__ __forceinline__ void clear(unsigned cell) const {
    if (pass == FLOATS) highs[cell] = uint64(UNTOUCHED);
    else highs[cell] = lows[cell] = peaks[cell] = 0;
  }
};

// A block's own copies of a small table, in shared memory.
struct NearSums {
  double* sums;

  __device__ __forceinline__ void add(unsigned cell, double value) const { atomicAdd(sums + cell, touched(value)); }
};

// A thread keeps the sum of one cell in a register, and changes that cell by majority vote. Sorted rows and a dominant
// level then need few atomics.
struct HeldSum {
  unsigned cell = NO_CELL;
  int votes = 0;
  double sum = 0;

  template <class Target>
  __device__ __forceinline__ void add(const Target& sums, unsigned other, double value) {
    if (other == cell) {
      sum += value, votes = min(votes + 1, MOST_VOTES);
      return;
    }
    const unsigned leaving = votes ? other : cell;
    const double amount = votes ? value : sum;
    if (votes) --votes;
    else cell = other, sum = value;
    if (leaving != NO_CELL) sums.add(leaving, amount);
  }
};

struct Collection {
  Sums sums;
  double* table;
  unsigned abreast;  // a block's cells. Its other threads share out their copies.
};

#ifdef WITH_CLEAR
extern "C" __global__ void __launch_bounds__(THREADS) clear(const Collection job) {
  const unsigned cell = blockIdx.x * THREADS + threadIdx.x;
  if (cell < job.sums.cells) job.sums.clear(cell);
}
#endif

#ifdef WITH_COLLECT
// Adds up the copies, and leaves them clear for the next table.
extern "C" __global__ void __launch_bounds__(THREADS) collect(const Collection job) {
  __shared__ double totals[THREADS];
  const Sums& sums = job.sums;
  const unsigned cell = blockIdx.x * job.abreast + threadIdx.x % job.abreast;
  const unsigned slot = threadIdx.x / job.abreast, slots = THREADS / job.abreast;
  double total = untouched();
  if (cell < sums.cells) {
#pragma unroll 4
    for (unsigned copy = slot; copy < sums.copies; copy += slots) total += sums.value(copy * sums.cells + cell);
    for (unsigned copy = slot; copy < sums.copies; copy += slots) sums.clear(copy * sums.cells + cell);
  }
  totals[threadIdx.x] = total;
  __syncthreads();
  if (slot || cell >= sums.cells) return;
  for (unsigned other = 1; other < slots; ++other) total += totals[threadIdx.x + other * job.abreast];
  job.table[cell] = total;
}
#endif

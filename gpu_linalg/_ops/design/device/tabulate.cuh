// Adds each row's weight, times its values, to its cells of a table. The table has several copies, so that a common
// level's additions do not all wait for one address; `collect` adds them up. tabulate.py fills these structs.
#pragma once
#include "axes.cuh"

// Additions of integers give the same bits in any order. So under `deterministic` a first pass finds each cell's
// largest exponent, and a second adds the values as two integer limbs below that.
enum Pass { FLOATS, PEAKS, LIMBS };
constexpr unsigned NOT_FINITE = 0x7ff, ABOVE = 1, BELOW = 2;

constexpr int TILE = THREADS * TURNS, MOST_VOTES = 4, SMALL_CELLS = 4096;
constexpr int BLOCKS = 4;  // on a multiprocessor at once, which limits a thread's registers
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

// Its axes are the keys, then the sparse ones, then the factors: bases and numbers. Each combination of the factors'
// columns is a lane. Neighbouring threads take neighbouring lanes, whose cells adjoin.
struct Tabulation {
  Axes all;
  Sums sums;
  Array weights;
  int64 rows, rows_per_block;
  int keys, sparse, factors;
  unsigned lanes, abreast;
};

// Each row's first cell and its weight, for all the lanes to share.
__device__ __forceinline__ void stage_tile(const Tabulation& job, int64 start, int count, unsigned* cells,
                                           double* weights) {
  Lines<TURNS> rows = {start};
  unsigned offsets[TURNS] = {};
  bool inside[TURNS];
  double values[TURNS];
  EACH(turn, TURNS) {
    rows.at[turn] = min(int(threadIdx.x) + turn * THREADS, count - 1);
    inside[turn] = true, values[turn] = 1;
  }
  if (job.weights.first) column_in(job.weights, 0).read(rows, values);
  follow_keys(job.all, 0, job.keys, rows, offsets, inside);
  EACH(turn, TURNS) {
    cells[threadIdx.x + turn * THREADS] = inside[turn] ? offsets[turn] : NO_CELL;
    weights[threadIdx.x + turn * THREADS] = values[turn];
  }
}

template <int MOST_FACTORS, int N, bool SPARSE, class Target>
__device__ __forceinline__ void tabulate_rows(const Tabulation& job, const Target& sums, unsigned copies) {
  __shared__ unsigned cells[TILE];
  __shared__ double weights[TILE];
  const int slots = THREADS / job.abreast, slot = threadIdx.x / job.abreast, first_factor = job.keys + job.sparse;
  const unsigned lane = blockIdx.x * job.abreast + threadIdx.x % job.abreast;
  const bool works = slot < slots && lane < job.lanes;
  const unsigned origin = (blockIdx.y * slots + slot) % copies * job.sums.cells + lane;

  Column columns[MOST_FACTORS] = {};
  EACH(factor, MOST_FACTORS) if (factor < job.factors) {
    const Axis& axis = job.all.axes[first_factor + factor];
    columns[factor] = column_at(job.all, axis, lane / unsigned(axis.stride) % axis.count);
  }

  HeldSum held;
  const int64 end = min(job.rows, (blockIdx.y + 1) * job.rows_per_block);
  for (int64 start = blockIdx.y * job.rows_per_block; start < end; start += TILE) {
    const int count = min(end - start, int64(TILE));
    __syncthreads();
    stage_tile(job, start, count, cells, weights);
    __syncthreads();
#pragma unroll 1
    for (int first = works ? slot : count; first < count; first += slots * N) {
      Lines<N> rows = {start};
      unsigned own[N];
      double values[N];
      EACH(turn, N) {
        const int wanted = first + turn * slots, place = min(wanted, count - 1);
        rows.at[turn] = place, values[turn] = weights[place], own[turn] = wanted < count ? cells[place] : NO_CELL;
      }
      EACH(factor, MOST_FACTORS) if (factor < job.factors) {
        double entries[N];
        columns[factor].read(lines_of(job.all, job.all.axes[first_factor + factor], rows), entries);
        EACH(turn, N) values[turn] *= entries[turn];
      }
      EACH(turn, N) if (own[turn] != NO_CELL) {
        const auto add = [&](int64 offset, double entry) {
          held.add(sums, origin + own[turn] + unsigned(offset), values[turn] * entry);
        };
        if (SPARSE) visit_entries(job.all, job.keys, job.sparse, start + rows.at[turn], add);
        else add(0, 1);
      }
    }
  }
  if (held.cell != NO_CELL) sums.add(held.cell, held.sum);
}

extern "C" __global__ void __launch_bounds__(THREADS) tabulate_any(const Tabulation job) {
  tabulate_rows<6, 1, true>(job, job.sums, job.sums.copies);
}

// For two factors at most, and no sparse axis.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) tabulate(const Tabulation job) {
  tabulate_rows<2, TURNS, false>(job, job.sums, job.sums.copies);
}

// The same, for a small table in the pass FLOATS.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) tabulate_small(const Tabulation job) {
  __shared__ double near[SMALL_CELLS];
  const unsigned cells = job.sums.cells, copies = min(SMALL_CELLS / cells, THREADS / job.abreast);
  for (unsigned cell = threadIdx.x; cell < cells * copies; cell += THREADS) near[cell] = untouched();
  tabulate_rows<2, TURNS, false>(job, NearSums{near}, copies);
  __syncthreads();
  for (unsigned cell = threadIdx.x; cell < cells; cell += THREADS) {
    double total = untouched();
    for (unsigned copy = 0; copy < copies; ++copy) total += near[copy * cells + cell];
    if (is_touched(total)) job.sums.add(blockIdx.y % job.sums.copies * cells + cell, total);
  }
}

struct Collection {
  Sums sums;
  double* table;
  unsigned abreast;  // a block's cells. Its other threads share out their copies.
};

extern "C" __global__ void __launch_bounds__(THREADS) clear(const Collection job) {
  const unsigned cell = blockIdx.x * THREADS + threadIdx.x;
  if (cell < job.sums.cells) job.sums.clear(cell);
}

// It leaves the copies clear for the next table.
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

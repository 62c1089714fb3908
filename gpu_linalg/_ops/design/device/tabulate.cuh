// Adds each row's weight, times its values, to its cells of a table. tabulate.py fills these structs.
#pragma once
#include "sums.cuh"

constexpr int TILE = THREADS * TURNS, SMALL_CELLS = 4096, NARROW_PAIR = 32;
constexpr int BLOCKS = 4;  // on a multiprocessor at once, which limits a thread's registers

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

#ifdef WITH_TABULATE_ANY
extern "C" __global__ void __launch_bounds__(THREADS) tabulate_any(const Tabulation job) {
  tabulate_rows<6, 1, true>(job, job.sums, job.sums.copies);
}
#endif

#ifdef WITH_TABULATE
// For two factors at most, and no sparse axis.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) tabulate(const Tabulation job) {
  tabulate_rows<2, TURNS, false>(job, job.sums, job.sums.copies);
}
#endif

#ifdef WITH_TABULATE_SMALL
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
#endif

#ifdef WITH_TABULATE_NARROW
// For two factors of few columns, and nothing else. A warp reads a column at a time, however the columns lie.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) tabulate_narrow(const Tabulation job) {
  constexpr int WARP = 32, ROWS = WARP * TURNS;
  __shared__ double tile[NARROW_PAIR][ROWS + 1];
  __shared__ Column columns[NARROW_PAIR];
  const unsigned thread = threadIdx.x, left = job.all.axes[0].count, right = job.all.axes[1].count;
  const unsigned slots = THREADS / job.lanes, slot = thread / job.lanes, lane = thread % job.lanes;
  if (thread < left + right) {
    columns[thread] = column_at(job.all, job.all.axes[thread >= left], thread < left ? thread : thread - left);
  }

  double total = 0;
  const int64 end = min(job.rows, (blockIdx.y + 1) * job.rows_per_block);
  for (int64 start = blockIdx.y * job.rows_per_block; start < end; start += ROWS) {
    const unsigned count = min(end - start, int64(ROWS));
    Lines<TURNS> rows = {start};
    double weights[TURNS], values[TURNS];
    EACH(turn, TURNS) rows.at[turn] = min(thread % WARP + turn * WARP, count - 1), weights[turn] = 1;
    if (job.weights.first) column_in(job.weights, 0).read(rows, weights);
    __syncthreads();
#pragma unroll 1
    for (unsigned column = thread / WARP; column < left + right; column += THREADS / WARP) {
      columns[column].read(lines_of(job.all, job.all.axes[column >= left], rows), values);
      EACH(turn, TURNS) tile[column][thread % WARP + turn * WARP] = values[turn] * (column < left ? weights[turn] : 1);
    }
    __syncthreads();
    const double *x = tile[lane / right], *y = tile[left + lane % right];
#pragma unroll 4
    for (unsigned row = slot < slots ? slot : count; row < count; row += slots) total += x[row] * y[row];
  }
  if (slot < slots) job.sums.add((blockIdx.y * slots + slot) % job.sums.copies * job.lanes + lane, total);
}
#endif

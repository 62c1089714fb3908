// For each row, sums the coefficients at its places in some arrays, times its values there. look_up.py fills these
// structs.
#pragma once
#include "axes.cuh"

constexpr int MOST_LOOKUPS = 26;

// Its axes are the keys, then the sparse ones, then the factors: bases and numbers.
struct Lookup {
  const double* coefficients;
  int64 across;  // from one column of the result to the next
  uint16 first_axis, keys, sparse, factors;
};

struct Lookups {
  Axes all;
  Lookup lookups[MOST_LOOKUPS];
  double* out;
  int64 down, across, rows;
  unsigned columns, abreast;
  int count, adds;
};

// Of a basis, or of numbers that are one array.
__device__ __forceinline__ const Array& values_of(const Axes& all, const Axis& axis) {
  return all.arrays[axis.array + (axis.kind == BASIS)];
}

// Over every combination of the factors' columns. The last factor's are the inner loop.
template <int N, bool ANY>
__device__ __forceinline__ void sum_factors(const Axes& all, int first, int count, const Lines<N>& rows,
                                            const double* coefficients, const int64 (&offsets)[N], double (&sums)[N]) {
  if (!count) {
    EACH(turn, N) sums[turn] = coefficients[offsets[turn]];
    return;
  }
  const int last = first + count - 1;
  const Axis& inner = all.axes[last];
  const Lines<N> inner_lines = lines_of(all, inner, rows);
  unsigned combinations = 1;
  for (int factor = first; ANY && factor < last; ++factor) combinations *= all.axes[factor].count;
  EACH(turn, N) sums[turn] = 0;
#pragma unroll 1
  for (unsigned combination = 0; combination < combinations; ++combination) {
    const double* line = coefficients;
    double scales[N], values[N];
    EACH(turn, N) scales[turn] = 1;
    unsigned left = combination;
#pragma unroll 1
    for (int factor = last - 1; ANY && factor >= first; --factor) {
      const Axis& axis = all.axes[factor];
      const unsigned place = left % axis.count;
      left /= axis.count, line += axis.stride * place;
      column_in(values_of(all, axis), place).read(lines_of(all, axis, rows), values);
      EACH(turn, N) scales[turn] *= values[turn];
    }
#pragma unroll 1
    for (unsigned place = 0; place < inner.count; ++place, line += inner.stride) {
      column_in(values_of(all, inner), place).read(inner_lines, values);
      EACH(turn, N) sums[turn] += scales[turn] * values[turn] * line[offsets[turn]];
    }
  }
}

template <int N, bool ANY>
__device__ __forceinline__ void look_up_column(const Lookups& job, const Lines<N>& rows, unsigned column,
                                               double (&totals)[N]) {
#pragma unroll 1
  for (int which = 0; which < job.count; ++which) {
    const Lookup& own = job.lookups[which];
    const int first_sparse = own.first_axis + own.keys;
    int64 offsets[N] = {};
    bool inside[N];
    EACH(turn, N) inside[turn] = true;
    follow_keys(job.all, own.first_axis, own.keys, rows, offsets, inside);
    const auto add = [&](int64 offset, double entry) {
      const double* coefficients = own.coefficients + own.across * column + offset;
      double sums[N];
      sum_factors<N, ANY>(job.all, first_sparse + own.sparse, own.factors, rows, coefficients, offsets, sums);
      EACH(turn, N) if (inside[turn]) totals[turn] += entry * sums[turn];
    };
    if (ANY) visit_entries(job.all, first_sparse, own.sparse, rows.origin + rows.at[0], add);
    else add(0, 1);
  }
}

// Neighbouring threads take `abreast` neighbouring columns of the result.
template <int N, bool ANY>
__device__ __forceinline__ void look_up_rows(const Lookups& job) {
  const unsigned slots = THREADS / job.abreast, slot = threadIdx.x / job.abreast;
  if (slot >= slots) return;
  Lines<N> rows = {int64(blockIdx.x) * slots * N};
  const unsigned count = min(job.rows - rows.origin, int64(slots * N));
  EACH(turn, N) rows.at[turn] = min(slot + turn * slots, count - 1);
  const unsigned first_column = blockIdx.y * job.abreast + threadIdx.x % job.abreast;
  for (unsigned column = first_column; column < job.columns; column += gridDim.y * job.abreast) {
    double totals[N] = {};
    look_up_column<N, ANY>(job, rows, column, totals);
    EACH(turn, N) if (slot + turn * slots < count) {
      double* target = job.out + (rows.origin + rows.at[turn]) * job.down + column * job.across;
      *target = job.adds ? *target + totals[turn] : totals[turn];
    }
  }
}

#ifdef WITH_LOOK_UP
// For one factor at most, and no sparse axis.
extern "C" __global__ void __launch_bounds__(THREADS, 3) look_up(const Lookups job) { look_up_rows<TURNS, false>(job); }
#endif

#ifdef WITH_LOOK_UP_ANY
extern "C" __global__ void __launch_bounds__(THREADS, 4) look_up_any(const Lookups job) { look_up_rows<1, true>(job); }
#endif

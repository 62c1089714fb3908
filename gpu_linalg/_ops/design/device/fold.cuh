// Sums small arrays along some of their dimensions, times a basis if there is one, in an order that only their shapes
// decide. One launch takes many. fold.py fills these structs.
#pragma once
#include "axes.cuh"

constexpr int MOST_FOLDS = 32, MOST_FOLD_DIMENSIONS = 72;

struct Dimension {
  int64 source, basis, target;  // strides
  unsigned size;
};

// Its dimensions are the kept ones and then the summed ones, each innermost first. `lanes` threads share a result.
struct Fold {
  const double *source, *basis;
  double* target;
  unsigned first_block, results, terms;
  uint16 first_dimension, kept, summed, lanes, adds, of_sums;
};

struct Folds {
  Dimension dimensions[MOST_FOLD_DIMENSIONS];
  Fold folds[MOST_FOLDS];
  int count;
};

struct Offsets {
  int64 source, basis, target;
};

template <int N>
__device__ __forceinline__ void advance(const Folds& job, int first, int count, unsigned (&numbers)[N],
                                        Offsets (&offsets)[N]) {
#pragma unroll 1
  for (int d = first; d < first + count; ++d) {
    const Dimension& along = job.dimensions[d];
    EACH(turn, N) {
      const unsigned place = numbers[turn] % along.size;
      numbers[turn] /= along.size;
      offsets[turn].source += along.source * place;
      offsets[turn].basis += along.basis * place;
      offsets[turn].target += along.target * place;
    }
  }
}

#ifdef WITH_FOLD
extern "C" __global__ void __launch_bounds__(THREADS) fold(const Folds job) {
  __shared__ double totals[THREADS];
  int which = 0;
  while (which + 1 < job.count && job.folds[which + 1].first_block <= blockIdx.x) ++which;
  const Fold& own = job.folds[which];
  const unsigned lanes = own.lanes, lane = threadIdx.x % lanes;
  unsigned result[1] = {(blockIdx.x - own.first_block) * (THREADS / lanes) + threadIdx.x / lanes};
  const bool works = result[0] < own.results;
  Offsets origin[1] = {};
  advance(job, own.first_dimension, own.kept, result, origin);

  double total = untouched();
  for (unsigned first = works ? lane : own.terms; first < own.terms; first += lanes * TURNS) {
    unsigned terms[TURNS];
    Offsets offsets[TURNS];
    double values[TURNS], factors[TURNS];
    EACH(turn, TURNS) terms[turn] = min(first + turn * lanes, own.terms - 1), offsets[turn] = origin[0];
    advance(job, own.first_dimension + own.kept, own.summed, terms, offsets);
    EACH(turn, TURNS) {
      values[turn] = own.source[offsets[turn].source];
      factors[turn] = own.basis ? own.basis[offsets[turn].basis] : 1;
    }
    EACH(turn, TURNS) if (first + turn * lanes < own.terms && (!own.of_sums || is_touched(values[turn]))) {
      total += touched(values[turn] * factors[turn]);
    }
  }
  for (unsigned half = lanes / 2; half; half /= 2) {
    if (lane >= half && lane < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (lane < half) total += totals[threadIdx.x + half];
  }
  if (!works || lane) return;
  double* target = own.target + origin[0].target;
  *target = own.adds ? *target + total : total;
}
#endif

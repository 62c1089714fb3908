// X'WY in one pass over X and Y.
//
// `multiply` gives each block one TILE by TILE part of the result and one range of rows. `add_up` then sums the
// ranges in a fixed order. With SYMMETRIC, Y is X and only the lower triangle is computed. fused.py sets the macros.
//
// The forms differ in how a warp multiplies: on Hopper's float64 tensor cores, on Ampere's, or with plain arithmetic.
// Each takes the same products, x (w y), so infinities and NaNs reach the same entries.

enum Form { HOPPER, AMPERE, PLAIN };

struct Problem {
  const double *x, *y, *weights;
  double *partial_sums, *out;
  long long x_leading, y_leading, weights_step, out_down, out_across, n, rows_per_split;
  int p, q, tiles, splits, add;
};

constexpr int WARPS_ACROSS = TILE / WARP_COLUMNS, WARPS = TILE / WARP_ROWS * WARPS_ACROSS, THREADS = 32 * WARPS;
// A fragment of the result is 8 columns wide, and is computed or skipped whole. Each thread of a warp has part of it.
constexpr int FRAGMENT_ROWS = FORM == HOPPER ? 16 : 8;
constexpr int FRAGMENTS_DOWN = WARP_ROWS / FRAGMENT_ROWS, FRAGMENTS_ACROSS = WARP_COLUMNS / 8;
constexpr unsigned ALL_FRAGMENTS = 0xffffffffu >> (32 - FRAGMENTS_DOWN * FRAGMENTS_ACROSS);

// Copies the first `bytes` of WIDTH elements and fills the rest with zeros.
template <int WIDTH>
__device__ __forceinline__ void copy_async(double* to, const double* from, int bytes) {
#if __CUDA_ARCH__ < 800  // there are no asynchronous copies, so the thread waits while other warps compute
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) to[i] = 8 * i < bytes ? __ldg(from + i) : 0.0;
#else
  const unsigned address = (unsigned)__cvta_generic_to_shared(to);
  if (WIDTH == 2)
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
  else
    asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], 8, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
#endif
}

__device__ __forceinline__ void end_stage_of_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

__device__ __forceinline__ void wait_for_oldest_stage() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
#endif
  __syncthreads();
}

// ROWS by TILE elements of an operand in shared memory, as lines that are contiguous in global memory.
template <bool BY_ROWS, int WIDTH>
struct Panel {
  static constexpr int LINES = BY_ROWS ? ROWS : TILE, LENGTH = BY_ROWS ? TILE : ROWS;
  static constexpr int PITCH = LENGTH + 4;  // spreads a fragment's elements over all banks
  static constexpr int SIZE = LINES * PITCH, THREADS_PER_LINE = LENGTH / WIDTH, LINES_AT_ONCE = THREADS / THREADS_PER_LINE;
  static_assert(THREADS % THREADS_PER_LINE == 0 && LINES % LINES_AT_ONCE == 0, "threads must cover a panel evenly");

  const double* next;  // this thread's first element in the next panel
  long long leading;
  int columns;

  static __device__ __forceinline__ int line() { return threadIdx.x / THREADS_PER_LINE; }
  static __device__ __forceinline__ int along() { return threadIdx.x % THREADS_PER_LINE * WIDTH; }
  static __device__ __forceinline__ int at(int row, int column) { return BY_ROWS ? row * PITCH + column : column * PITCH + row; }

  __device__ Panel(const double* matrix, long long leading, long long row, int column, int width)
      : next(matrix + (BY_ROWS ? (row + line()) * leading + column : (column + line()) * leading + row) + along()),
        leading(leading),
        columns(width - column) {}

  // Rows and columns past the end become zeros, which add nothing to the sums that are kept.
  __device__ __forceinline__ void load(double* panel, int rows) {
    const int bytes = 8 * max(0, min(WIDTH, (BY_ROWS ? columns : rows) - along()));
    const int lines = (BY_ROWS ? rows : columns) - line();
    double* to = panel + line() * PITCH + along();
#pragma unroll
    for (int i = 0; i < LINES; i += LINES_AT_ONCE) copy_async<WIDTH>(to + i * PITCH, next + i * leading, i < lines ? bytes : 0);
    next += BY_ROWS ? ROWS * leading : ROWS;
  }
};

using XPanel = Panel<X_BY_ROWS, X_WIDTH>;
using YPanel = Panel<Y_BY_ROWS, Y_WIDTH>;
constexpr int STAGE_SIZE = XPanel::SIZE + YPanel::SIZE + ROWS;
using Sums = double[FRAGMENTS_DOWN][FRAGMENTS_ACROSS][FRAGMENT_ROWS / 4];

// The result's row and column at which a tile starts.
__device__ __forceinline__ int2 corner_of(int tile, int q) {
  if (!SYMMETRIC) {
    const int across = (q + TILE - 1) / TILE;
    return make_int2(tile / across * TILE, tile % across * TILE);
  }
  int down = 0;
  while (tile > down) tile -= ++down;
  return make_int2(down * TILE, tile * TILE);
}

__device__ __forceinline__ bool is_wanted(const Problem& problem, int row, int column, int height) {
  return row < problem.p && column < problem.q && (!SYMMETRIC || column < row + height);
}

struct WarpPart {
  int row, column;     // within the tile
  unsigned fragments;  // a bit for each that holds part of the result
};

// The parts that have work go to consecutive warps, and so evenly to the multiprocessor's four tensor cores.
__device__ __forceinline__ WarpPart part_of(const Problem& problem, int2 corner) {
  int turn = (threadIdx.x / 32 + blockIdx.y) % WARPS;
  for (int part = 0; part < WARPS; ++part) {
    const int row = part / WARPS_ACROSS * WARP_ROWS, column = part % WARPS_ACROSS * WARP_COLUMNS;
    if (!is_wanted(problem, corner.x + row, corner.y + column, WARP_ROWS) || turn--) continue;
    unsigned fragments = 0;
    for (int f = 0; f < FRAGMENTS_DOWN * FRAGMENTS_ACROSS; ++f) {
      const int down = row + f / FRAGMENTS_ACROSS * FRAGMENT_ROWS, across = column + f % FRAGMENTS_ACROSS * 8;
      fragments |= (unsigned)is_wanted(problem, corner.x + down, corner.y + across, FRAGMENT_ROWS) << f;
    }
    return {row, column, fragments};
  }
  return {0, 0, 0};
}

template <bool RAGGED>
__device__ __forceinline__ bool is_skipped(unsigned fragments, int i, int j) {
  return RAGGED && !(fragments >> (i * FRAGMENTS_ACROSS + j) & 1);
}

// One instruction adds 8 rows to a fragment.
template <bool RAGGED>
__device__ __forceinline__ void accumulate_on_hopper(Sums& sums, const double* x, const double* y, const double* weights, unsigned fragments) {
#pragma unroll
  for (int k = 0; k < ROWS; k += 8) {
    double b[FRAGMENTS_ACROSS][2];
#pragma unroll
    for (int j = 0; j < FRAGMENTS_ACROSS; ++j)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        b[j][half] = y[YPanel::at(k + 4 * half, 8 * j)];
        if (WEIGHTED) b[j][half] *= weights[k + 4 * half];
      }
#pragma unroll
    for (int i = 0; i < FRAGMENTS_DOWN; ++i) {
      double a[4];
#pragma unroll
      for (int e = 0; e < 4; ++e) a[e] = x[XPanel::at(k + e / 2 * 4, 16 * i + e % 2 * 8)];
#pragma unroll
      for (int j = 0; j < FRAGMENTS_ACROSS; ++j) {
        if (is_skipped<RAGGED>(fragments, i, j)) continue;
        auto& c = sums[i][j];
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
            : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[j][0]), "d"(b[j][1]));
      }
    }
  }
}

// One instruction adds 4 rows to a fragment.
template <bool RAGGED>
__device__ __forceinline__ void accumulate_on_ampere(Sums& sums, const double* x, const double* y, const double* weights, unsigned fragments) {
#pragma unroll
  for (int k = 0; k < ROWS; k += 4) {
    double b[FRAGMENTS_ACROSS];
#pragma unroll
    for (int j = 0; j < FRAGMENTS_ACROSS; ++j) {
      b[j] = y[YPanel::at(k, 8 * j)];
      if (WEIGHTED) b[j] *= weights[k];
    }
#pragma unroll
    for (int i = 0; i < FRAGMENTS_DOWN; ++i) {
      const double a = x[XPanel::at(k, 8 * i)];
#pragma unroll
      for (int j = 0; j < FRAGMENTS_ACROSS; ++j) {
        if (is_skipped<RAGGED>(fragments, i, j)) continue;
        auto& c = sums[i][j];
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(c[0]), "+d"(c[1])
            : "d"(a), "d"(b[j]));
      }
    }
  }
}

// A thread has two entries of each fragment, 4 rows apart in one column: so it weights one number for up to 8 products.
// On most cards that take this form, float64 instructions are what takes the time, and a skipped fragment costs none.
template <bool RAGGED>
__device__ __forceinline__ void accumulate_plainly(Sums& sums, const double* x, const double* y, const double* weights, unsigned fragments) {
  constexpr int DEPTH = 4;  // rows held in registers
  constexpr unsigned FIRST_COLUMN = ALL_FRAGMENTS / ((1u << FRAGMENTS_ACROSS) - 1);
#pragma unroll 1
  for (int k = 0; k < ROWS; k += DEPTH) {
    double b[FRAGMENTS_ACROSS][DEPTH] = {};
#pragma unroll
    for (int j = 0; j < FRAGMENTS_ACROSS; ++j) {
      if (RAGGED && !(fragments >> j & FIRST_COLUMN)) continue;
#pragma unroll
      for (int d = 0; d < DEPTH; ++d) {
        b[j][d] = y[YPanel::at(k + d, 8 * j)];
        if (WEIGHTED) b[j][d] *= weights[k + d];
      }
    }
#pragma unroll
    for (int i = 0; i < FRAGMENTS_DOWN; ++i) {
      double a[2 * DEPTH];
#pragma unroll
      for (int e = 0; e < 2 * DEPTH; ++e) a[e] = x[XPanel::at(k + e / 2, 8 * i + e % 2 * 4)];
#pragma unroll
      for (int j = 0; j < FRAGMENTS_ACROSS; ++j) {
        if (is_skipped<RAGGED>(fragments, i, j)) continue;
#pragma unroll
        for (int e = 0; e < 2 * DEPTH; ++e) sums[i][j][e % 2] = fma(a[e], b[j][e / 2], sums[i][j][e % 2]);
      }
    }
  }
}

// Adds a stage's rows to the sums. `x`, `y` and `weights` point at this thread's first elements.
template <bool RAGGED>
__device__ __forceinline__ void accumulate(Sums& sums, const double* x, const double* y, const double* weights, unsigned fragments) {
  if constexpr (FORM == HOPPER) accumulate_on_hopper<RAGGED>(sums, x, y, weights, fragments);
  if constexpr (FORM == AMPERE) accumulate_on_ampere<RAGGED>(sums, x, y, weights, fragments);
  if constexpr (FORM == PLAIN) accumulate_plainly<RAGGED>(sums, x, y, weights, fragments);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) multiply(const Problem problem) {
  extern __shared__ __align__(16) double stages[];
  const int2 corner = corner_of(blockIdx.x, problem.q);
  const bool one_panel = SYMMETRIC && corner.x == corner.y;
  const WarpPart part = part_of(problem, corner);
  const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const long long first = blockIdx.y * problem.rows_per_split;
  long long rows_to_load = min(problem.rows_per_split, problem.n - first);
  const int steps = (int)((rows_to_load + ROWS - 1) / ROWS);

  XPanel x(problem.x, problem.x_leading, first, corner.x, problem.p);
  YPanel y(problem.y, problem.y_leading, first, corner.y, problem.q);
  const double* weight = problem.weights + (first + threadIdx.x) * problem.weights_step;
  auto load = [&](int stage) {
    if (rows_to_load > 0) {
      double* to = stages + stage * STAGE_SIZE;
      const int rows = (int)min(rows_to_load, (long long)ROWS);
      x.load(to, rows);
      if (!one_panel) y.load(to + XPanel::SIZE, rows);
      if (WEIGHTED && threadIdx.x < ROWS) copy_async<1>(to + STAGE_SIZE - ROWS + threadIdx.x, weight, threadIdx.x < rows ? 8 : 0);
      weight += ROWS * problem.weights_step;
      rows_to_load -= ROWS;
    }
    end_stage_of_copies();
  };

  // The tensor cores take each member's row of X and Y. In the plain form a thread goes through all the rows itself.
  const int own_row = FORM == PLAIN ? 0 : member;
  const int x_offset = XPanel::at(own_row, part.row + (FORM == PLAIN ? member : group));
  const int y_offset = YPanel::at(own_row, part.column + group) + (one_panel ? 0 : XPanel::SIZE);
  Sums sums = {};
  for (int stage = 0; stage < STAGES - 1; ++stage) load(stage);
  for (int step = 0, stage = 0; step < steps; ++step, stage = stage == STAGES - 1 ? 0 : stage + 1) {
    wait_for_oldest_stage();
    load(stage == 0 ? STAGES - 1 : stage - 1);
    const double* from = stages + stage * STAGE_SIZE;
    const double* weights = from + STAGE_SIZE - ROWS + own_row;
    if (part.fragments == ALL_FRAGMENTS)
      accumulate<false>(sums, from + x_offset, from + y_offset, weights, part.fragments);
    else if (part.fragments)
      accumulate<true>(sums, from + x_offset, from + y_offset, weights, part.fragments);
  }

  double* tile = problem.partial_sums + ((long long)blockIdx.y * problem.tiles + blockIdx.x) * (TILE * TILE);
#pragma unroll
  for (int f = 0; f < FRAGMENTS_DOWN * FRAGMENTS_ACROSS; ++f) {
    if (!(part.fragments >> f & 1)) continue;
    const int i = f / FRAGMENTS_ACROSS, j = f % FRAGMENTS_ACROSS;
    if constexpr (FORM == PLAIN) {
      double* to = tile + (part.row + FRAGMENT_ROWS * i + member) * TILE + part.column + 8 * j + group;
      to[0] = sums[i][j][0];
      to[4 * TILE] = sums[i][j][1];
    } else {
      double* to = tile + (part.row + FRAGMENT_ROWS * i + group) * TILE + part.column + 8 * j + 2 * member;
#pragma unroll
      for (int row = 0; row < FRAGMENT_ROWS; row += 8)
        *(double2*)(to + row * TILE) = make_double2(sums[i][j][row / 4], sums[i][j][row / 4 + 1]);
    }
  }
}

// A block sums 32 neighbouring elements. Its rows of threads, a power of two, take the splits in turn.
extern "C" __global__ void add_up(const Problem problem) {
  __shared__ double lanes[32][32];
  const int element = blockIdx.x * 32 + threadIdx.x;
  const int2 corner = corner_of(element / (TILE * TILE), problem.q);
  const int row = corner.x + element / TILE % TILE, column = corner.y + element % TILE;
  const bool wanted = is_wanted(problem, row, column, 1);
  double sum = 0;
  if (wanted) {
#pragma unroll 8
    for (long long split = threadIdx.y; split < problem.splits; split += blockDim.y)
      sum += problem.partial_sums[split * problem.tiles * (TILE * TILE) + element];
  }
  for (int half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) lanes[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y < half) sum += lanes[threadIdx.y + half][threadIdx.x];
  }
  if (wanted && threadIdx.y == 0) {
    double& out = problem.out[row * problem.out_down + column * problem.out_across];
    out = problem.add ? out + sum : sum;
  }
}

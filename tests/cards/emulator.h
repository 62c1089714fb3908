// Enough of CUDA to run cross.cu on the CPU, with a coroutine for each thread of a block.
//
// A warp runs as far as it can before the next one starts, and an asynchronous copy lands as late as it may, so that a
// missing wait shows. Shared memory starts as NaN. The fragments' layouts are those of the PTX manual.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes)
#define __launch_bounds__(...)

using std::max;
using std::min;
struct int2 { int x, y; };
struct double2 { double x, y; };
struct { unsigned x, y; } threadIdx, blockIdx, blockDim;
int2 make_int2(int x, int y) { return {x, y}; }
double2 make_double2(double x, double y) { return {x, y}; }

extern "C" {
alignas(16) double stages[1 << 15];
bool backwards;  // the order of the blocks
}

struct Copy { double* to; const double* from; int size, bytes; };
struct Thread {
  ucontext_t context;
  enum { AT_BARRIER, AT_PRODUCT, DONE } state;
  std::deque<std::vector<Copy>> groups;  // the last is still open
  std::vector<double*> c;
  std::vector<double> a, b;
  char stack[1 << 15];
};

static Thread threads[1024], *current;
static ucontext_t scheduler;
static const char* mistake;
static const long long* readable;  // first and last addresses of each operand
static int shared_bytes;

static void check_readable(const double* from, int bytes) {
  for (const long long* range = readable; *range; range += 2)
    if (range[0] <= (long long)from && (long long)from + bytes <= range[1]) return;
  mistake = "a read outside the operands";
}

double __ldg(const double* from) {
  check_readable(from, 8);
  return mistake ? 0 : *from;
}

size_t __cvta_generic_to_shared(const double* pointer) { return (pointer - stages) * 8; }

void __syncthreads() {
  current->state = Thread::AT_BARRIER;
  swapcontext(&current->context, &scheduler);
}

void start_copy(int size, unsigned address, const double* from, int bytes) {
  if (address % size || (bytes && (size_t)from % size)) mistake = "a misaligned copy";
  if (bytes) check_readable(from, bytes);
  if (mistake) return;
  std::fill_n(stages + address / 8, size / 8, NAN);
  current->groups.back().push_back({stages + address / 8, from, size, bytes});
}

void commit_group() { current->groups.emplace_back(); }

void wait_group(size_t pending) {
  for (; current->groups.size() > pending + 1; current->groups.pop_front())
    for (Copy copy : current->groups.front()) {
      memset(copy.to, 0, copy.size);
      memcpy(copy.to, copy.from, copy.bytes);
    }
}

void mma(std::initializer_list<double*> c, std::initializer_list<double> a, std::initializer_list<double> b) {
  current->c = c, current->a = a, current->b = b;
  current->state = Thread::AT_PRODUCT;
  swapcontext(&current->context, &scheduler);
}

static void multiply_fragments(Thread* warp) {
  const int row_halves = warp->c.size() / 2, depth = 4 * warp->b.size();
  for (int row = 0; row < 8 * row_halves; ++row)
    for (int column = 0; column < 8; ++column)
      for (int k = 0; k < depth; ++k) {
        double& sum = *warp[row % 8 * 4 + column / 2].c[row / 8 * 2 + column % 2];
        sum = fma(warp[row % 8 * 4 + k % 4].a[k / 4 * row_halves + row / 8], warp[column * 4 + k % 4].b[k / 4], sum);
      }
}

static void run_warp(int first) {
  Thread* warp = threads + first;
  while (warp->state != Thread::DONE && !mistake) {
    for (int lane = 0; lane < 32; ++lane) {
      current = warp + lane;
      threadIdx = {(first + lane) % blockDim.x, (first + lane) / blockDim.x};
      swapcontext(&scheduler, &current->context);
      if (current->state != warp->state) mistake = "a warp that diverges";
    }
    if (warp->state != Thread::AT_PRODUCT || mistake) return;
    multiply_fragments(warp);
  }
}

static void run_block(void (*body)()) {
  const int count = blockDim.x * blockDim.y, used = shared_bytes / 8;
  if (used) std::fill(stages, std::end(stages), NAN);
  for (Thread* thread = threads; thread < threads + count; ++thread) {
    getcontext(&thread->context);
    thread->context.uc_stack = {thread->stack, 0, sizeof thread->stack};
    thread->context.uc_link = &scheduler;
    thread->state = Thread::AT_BARRIER;
    thread->groups.assign(1, {});
    makecontext(&thread->context, body, 0);
  }
  while (threads->state != Thread::DONE && !mistake)
    for (int first = 0; first < count; first += 32) run_warp(first);
  if (used && !std::all_of(stages + used, std::end(stages), [](double value) { return std::isnan(value); }))
    mistake = "a write beyond the block's shared memory";
}

// Returns what went wrong, or null.
template <typename Argument>
const char* launch(void (*kernel)(Argument), const int* sizes, const void* argument, const long long* ranges) {
  static void (*running)(Argument);
  static Argument copy;
  running = kernel, readable = ranges, mistake = nullptr, shared_bytes = sizes[4];
  memcpy(&copy, argument, sizeof copy);
  blockDim = {(unsigned)sizes[2], (unsigned)sizes[3]};
  for (unsigned turn = 0, count = sizes[0] * sizes[1]; turn < count; ++turn) {
    const unsigned block = backwards ? count - 1 - turn : turn;
    blockIdx = {block % sizes[0], block / sizes[0]};
    run_block([] {
      running(copy);
      current->state = Thread::DONE;
    });
  }
  return mistake;
}

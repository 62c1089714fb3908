/* What the CPU's loops and their team share. */

#include <stdbool.h>
#include <stdint.h>

/* Little-endian, these also read right as the 32-bit integers of the other build of BLAS. */
typedef int64_t integer;

/* dgemm or sgemm. */
typedef void gemm(const char *, const char *, const integer *m, const integer *n, const integer *k, const void *alpha,
                  const void *a, const integer *lda, const void *b, const integer *ldb, const void *beta, void *c,
                  const integer *ldc);

/* A tall matrix that is walked down `depth` rows at a time. Its rows, or else its columns, are contiguous and `gap`
   entries apart. Each thread has a buffer for one such step, where they are `buffer_gap` apart. */
struct walk {
    gemm *multiply;
    const void *x;
    integer columns, gap, depth;
    bool row_major;
    void *buffers;
    integer buffer_gap;
};

/* The rows from `start` up to `stop`. They are the task numbered `index`, and go to the thread numbered `seat`. */
struct task {
    integer start, stop, index, seat;
};

static inline integer least(integer a, integer b) { return a < b ? a : b; }

static inline integer row_offset(const struct walk *walk, integer row) { return row * (walk->row_major ? walk->gap : 1); }

static inline integer buffer_offset(const struct walk *walk, integer seat) {
    return seat * walk->buffer_gap * (walk->row_major ? walk->depth : walk->columns);
}

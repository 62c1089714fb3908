/* diag(XAXᵀ): each step multiplies some rows by A, and takes the dot products while both are in the core's own cache. */

#include "../../_backends/host/native.h"

struct quadratic {
    struct walk walk;
    const void *a; /* row-major, without gaps */
    void *out;
};

/* The compiler may not reorder one sum, but makes vector instructions of so many separate ones. */
enum { SUMS = 4 };

#define DEFINE_FOR(real)                                                                                               \
    static void dots_of_##real##_rows(const real *x, integer gap, const real *y, integer y_gap, integer rows,          \
                                      integer p, real *restrict out) {                                                 \
        for (integer i = 0; i < rows; i++, x += gap, y += y_gap) {                                                     \
            real sums[SUMS] = {0}, total = 0;                                                                          \
            integer j = 0;                                                                                             \
            for (; j + SUMS <= p; j += SUMS)                                                                           \
                for (int k = 0; k < SUMS; k++) sums[k] += x[j + k] * y[j + k];                                         \
            for (; j < p; j++) total += x[j] * y[j];                                                                   \
            for (int k = 0; k < SUMS; k++) total += sums[k];                                                           \
            out[i] = total;                                                                                            \
        }                                                                                                              \
    }                                                                                                                  \
                                                                                                                       \
    static void dots_of_##real##_columns(const real *x, integer gap, const real *y, integer y_gap, integer rows,       \
                                         integer p, real *restrict out) {                                              \
        for (integer i = 0; i < rows; i++) out[i] = 0;                                                                 \
        for (integer j = 0; j < p; j++, x += gap, y += y_gap)                                                          \
            for (integer i = 0; i < rows; i++) out[i] += x[i] * y[i];                                                  \
    }                                                                                                                  \
                                                                                                                       \
    void quadratic_of_##real(void *work, struct task task) {                                                     \
        const struct quadratic *form = work;                                                                           \
        const struct walk *walk = &form->walk;                                                                         \
        const integer p = walk->columns, gap = walk->gap, product_gap = walk->buffer_gap;                              \
        const real one = 1, zero = 0;                                                                                  \
        real *product = (real *)walk->buffers + buffer_offset(walk, task.seat), *out = form->out;                      \
                                                                                                                       \
        for (integer start = task.start; start < task.stop; start += walk->depth) {                                    \
            const integer rows = least(walk->depth, task.stop - start);                                                \
            const real *block = (const real *)walk->x + row_offset(walk, start);                                       \
            if (walk->row_major) {                                                                                     \
                walk->multiply("N", "N", &p, &rows, &p, &one, form->a, &p, block, &gap, &zero, product, &product_gap); \
                dots_of_##real##_rows(block, gap, product, product_gap, rows, p, out + start);                         \
            } else {                                                                                                   \
                walk->multiply("N", "T", &rows, &p, &p, &one, block, &gap, form->a, &p, &zero, product, &product_gap); \
                dots_of_##real##_columns(block, gap, product, product_gap, rows, p, out + start);                      \
            }                                                                                                          \
        }                                                                                                              \
    }

DEFINE_FOR(float)
DEFINE_FOR(double)

/* XᵀWX of float64 rows. Without the GIL between them, the steps can be small enough for the core's own cache, and for
   the kernels with which OpenBLAS multiplies small matrices as they lie. */

#include "native.h"

struct gram {
    struct walk walk;
    const double *weights;
    double *totals; /* a column-major matrix for each task */
    integer tile;
};

static void scale_rows(const double *x, integer gap, const double *weights, integer rows, integer p,
                       double *restrict out, integer out_gap) {
    for (integer i = 0; i < rows; i++)
        for (integer j = 0; j < p; j++) out[i * out_gap + j] = weights[i] * x[i * gap + j];
}

static void scale_columns(const double *x, integer gap, const double *weights, integer rows, integer p,
                          double *restrict out, integer out_gap) {
    for (integer j = 0; j < p; j++)
        for (integer i = 0; i < rows; i++) out[j * out_gap + i] = weights[i] * x[j * gap + i];
}

/* Adds to the tiles of the task's total that meet its lower triangle. */
void add_gram(void *work, struct task task) {
    const struct gram *gram = work;
    const struct walk *walk = &gram->walk;
    const integer p = walk->columns, gap = walk->gap, tile = gram->tile;
    const bool row_major = walk->row_major;
    const double one = 1, *weights = gram->weights;
    double *buffer = (double *)walk->buffers + buffer_offset(walk, task.seat), *total = gram->totals + task.index * p * p;

    for (integer start = task.start; start < task.stop; start += walk->depth) {
        const integer rows = least(walk->depth, task.stop - start), scaled_gap = weights ? walk->buffer_gap : gap;
        const double *block = (const double *)walk->x + row_offset(walk, start), *scaled = weights ? buffer : block;
        if (weights) (row_major ? scale_rows : scale_columns)(block, gap, weights + start, rows, p, buffer, scaled_gap);
        for (integer i = 0; i < p; i += tile) {
            for (integer j = 0; j <= i; j += tile) {
                const integer height = least(tile, p - i), width = least(tile, p - j);
                walk->multiply(row_major ? "N" : "T", row_major ? "T" : "N", &height, &width, &rows, &one,
                               scaled + i * (row_major ? 1 : scaled_gap), &scaled_gap,
                               block + j * (row_major ? 1 : gap), &gap, &one, total + j * p + i, &p);
            }
        }
    }
}

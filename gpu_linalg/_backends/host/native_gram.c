/* XᵀWX. Without the GIL between them, the steps can be small enough for the core's own cache, and for the kernels with
   which OpenBLAS multiplies small matrices as they lie. */

#include "native.h"

/* The square tiles that meet the lower triangle are numbered along their bands, from the top. */
struct gram {
    struct walk walk;
    const void *weights;
    void *totals; /* a column-major matrix for each range of rows */
    integer rows, range_rows, tile, tiles, parts;
};

static integer first_tile(integer band) { return band * (band + 1) / 2; }

static integer band_of(integer tile) {
    integer band = 0;
    while (first_tile(band + 1) <= tile) band++;
    return band;
}

#define DEFINE_FOR(real)                                                                                               \
    static void scale_##real##_rows(const real *x, integer gap, const real *weights, integer rows, integer p,          \
                                    real *restrict out, integer out_gap) {                                             \
        for (integer i = 0; i < rows; i++)                                                                             \
            for (integer j = 0; j < p; j++) out[i * out_gap + j] = weights[i] * x[i * gap + j];                        \
    }                                                                                                                  \
                                                                                                                       \
    static void scale_##real##_columns(const real *x, integer gap, const real *weights, integer rows, integer p,       \
                                       real *restrict out, integer out_gap) {                                          \
        for (integer j = 0; j < p; j++)                                                                                \
            for (integer i = 0; i < rows; i++) out[j * out_gap + i] = weights[i] * x[j * gap + i];                     \
    }                                                                                                                  \
                                                                                                                       \
    /* The task's one "row" numbers a range of the rows, and the part of the tiles that it sums over them. */          \
    void gram_of_##real(void *work, struct task task) {                                                                \
        const struct gram *gram = work;                                                                                \
        const struct walk *walk = &gram->walk;                                                                         \
        const bool row_major = walk->row_major;                                                                        \
        const real one = 1, *weights = gram->weights;                                                                  \
        const integer p = walk->columns, gap = walk->gap, tile = gram->tile;                                           \
        const integer range = task.start / gram->parts, part = task.start % gram->parts;                               \
        const integer end = least((range + 1) * gram->range_rows, gram->rows);                                         \
        const integer first = gram->tiles * part / gram->parts, stop = gram->tiles * (part + 1) / gram->parts;         \
        const integer top = band_of(first) * tile, bottom = least((band_of(stop - 1) + 1) * tile, p);                  \
        const integer scaled_gap = weights ? walk->buffer_gap : gap;                                                   \
        const integer step = row_major ? 1 : gap, scaled_step = row_major ? 1 : scaled_gap;                            \
        real *buffer = (real *)walk->buffers + buffer_offset(walk, task.seat);                                         \
        real *total = (real *)gram->totals + range * p * p;                                                            \
                                                                                                                       \
        for (integer start = range * gram->range_rows; start < end; start += walk->depth) {                            \
            const integer rows = least(walk->depth, end - start);                                                      \
            const real *block = (const real *)walk->x + row_offset(walk, start), *scaled = weights ? buffer : block;   \
            if (weights)                                                                                               \
                (row_major ? scale_##real##_rows : scale_##real##_columns)(                                            \
                    block + top * step, gap, weights + start, rows, bottom - top, buffer + top * scaled_step,          \
                    scaled_gap);                                                                                       \
            for (integer i = top, number = first_tile(top / tile); i < bottom; i += tile) {                            \
                for (integer j = 0; j <= i && number < stop; j += tile, number++) {                                    \
                    if (number < first) continue;                                                                      \
                    const integer height = least(tile, p - i), width = least(tile, p - j);                             \
                    walk->multiply(row_major ? "N" : "T", row_major ? "T" : "N", &height, &width, &rows, &one,         \
                                   scaled + i * scaled_step, &scaled_gap, block + j * step, &gap, &one,                \
                                   total + j * p + i, &p);                                                             \
                }                                                                                                      \
            }                                                                                                          \
        }                                                                                                              \
    }

DEFINE_FOR(float)
DEFINE_FOR(double)

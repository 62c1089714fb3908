/* XᵀWX of a sparse X in compressed rows: each pair of a row's entries is added straight to the dense result. */

#include "../../_backends/host/native.h"

struct pairs {
    const integer *starts; /* of each row's entries, and the end of the last row's */
    const void *columns;   /* ascending within a row */
    const double *values, *weights;
    double *total; /* row-major */
    integer width;
    bool wide_columns, both_triangles;
};

static integer column_of(const struct pairs *pairs, integer at) {
    return pairs->wide_columns ? ((const int64_t *)pairs->columns)[at] : ((const int32_t *)pairs->columns)[at];
}

/* Adds to the lower triangle at least. The caller has checked the starts and the columns. */
void add_pairs(void *work, struct task task) {
    const struct pairs pairs = *(const struct pairs *)work;
    for (integer row = task.start; row < task.stop; row++) {
        for (integer later = pairs.starts[row]; later < pairs.starts[row + 1]; later++) {
            const integer i = column_of(&pairs, later);
            const double weighted = pairs.values[later] * (pairs.weights ? pairs.weights[row] : 1);
            for (integer earlier = pairs.starts[row]; earlier <= later; earlier++) {
                const integer j = column_of(&pairs, earlier);
                const double amount = weighted * pairs.values[earlier];
                pairs.total[i * pairs.width + j] += amount;
                if (pairs.both_triangles && earlier != later) pairs.total[j * pairs.width + i] += amount;
            }
        }
    }
}

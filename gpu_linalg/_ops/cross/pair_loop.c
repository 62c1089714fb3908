/* XᵀWX of a sparse X in compressed rows: each pair of a row's entries is added straight to the dense result. */

#include "../native_rows.h"

struct pairs {
    struct rows x; /* the columns ascend within a row */
    const double *weights;
    double *total; /* row-major */
    bool both_triangles;
};

/* Adds to the lower triangle at least. */
void add_pairs(void *work, struct task task) {
    const struct pairs pairs = *(const struct pairs *)work;
    const struct rows x = pairs.x;
    for (integer row = task.start; row < task.stop; row++) {
        for (integer later = x.starts[row]; later < x.starts[row + 1]; later++) {
            const integer i = column_of(&x, later);
            const double weighted = x.values[later] * (pairs.weights ? pairs.weights[row] : 1);
            for (integer earlier = x.starts[row]; earlier <= later; earlier++) {
                const integer j = column_of(&x, earlier);
                const double amount = weighted * x.values[earlier];
                pairs.total[i * x.width + j] += amount;
                if (pairs.both_triangles && earlier != later) pairs.total[j * x.width + i] += amount;
            }
        }
    }
}

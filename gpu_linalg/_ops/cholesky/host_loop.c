/* The lower Cholesky factors of a stack of small float64 matrices. A task's rows are its matrices. */

#include <float.h>
#include <math.h>

#include "../native_stacks.h"

enum { LARGEST_ORDER = 32 };
/* Of its diagonal entry. Rounding may decide the sign of a smaller pivot, so LAPACK is left to judge that. */
static const double LEAST_PIVOT = 1e-9;

struct factors {
    struct stack a, out;
    integer order;
    _Atomic bool failed;
};

void factorise_stack(void *work, struct task task) {
    struct factors *factors = work;
    const struct stack a = factors->a, out = factors->out;
    const integer n = factors->order;
    double columns[LARGEST_ORDER][LARGEST_ORDER];

    for (integer matrix = task.start; matrix < task.stop; matrix++) {
        for (integer j = 0; j < n; j++) {
            double *column = columns[j];
            for (integer i = j; i < n; i++) column[i] = *entry(&a, matrix, i, j);
            const double least_pivot = LEAST_PIVOT * fabs(column[j]);
            for (integer k = 0; k < j; k++) {
                const double factor = columns[k][j];
                for (integer i = j; i < n; i++) column[i] -= factor * columns[k][i];
            }
            if (!(column[j] > least_pivot && column[j] <= DBL_MAX)) {
                factors->failed = true;
                return;
            }
            const double pivot = column[j] = sqrt(column[j]);
            for (integer i = j + 1; i < n; i++) column[i] /= pivot;
            for (integer i = 0; i < n; i++) *entry(&out, matrix, i, j) = i < j ? 0 : column[i];
        }
    }
}

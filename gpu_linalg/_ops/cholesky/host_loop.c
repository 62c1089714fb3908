/* The lower Cholesky factors of a stack of small float64 matrices. A task's rows are its matrices. */

#include <float.h>
#include <math.h>

#include "../../_backends/host/native.h"

enum { LARGEST_ORDER = 32 };
/* Of its diagonal entry. Rounding may decide the sign of a smaller pivot, so LAPACK is left to judge that. */
static const double LEAST_PIVOT = 1e-9;

/* The steps, in entries, are to the next matrix, row and column. */
struct stack {
    double *first;
    integer steps[3];
};

struct factors {
    struct stack a, out;
    integer order;
    _Atomic bool failed;
};

static double *entry(const struct stack *stack, integer matrix, integer row, integer column) {
    return stack->first + matrix * stack->steps[0] + row * stack->steps[1] + column * stack->steps[2];
}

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

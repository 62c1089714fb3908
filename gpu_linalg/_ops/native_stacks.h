/* Evenly spaced float64 matrices, in any layout. */

#include "../_backends/host/native.h"

/* The steps, in entries, are to the next matrix, row and column. */
struct stack {
    double *first;
    integer steps[3];
};

static inline double *entry(const struct stack *stack, integer matrix, integer row, integer column) {
    return stack->first + matrix * stack->steps[0] + row * stack->steps[1] + column * stack->steps[2];
}

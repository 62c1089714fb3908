/* Substitution in a stack of small float64 systems. A task's rows are its systems. */

#include "../native_stacks.h"

/* So many right-hand sides are solved side by side, in vector instructions. */
enum { LARGEST_ORDER = 64, SIDES = 4 };

/* The triangles are lower ones. The caller turns an upper one into that by reversing its steps. */
struct systems {
    struct stack a, b, out;
    integer order, sides;
    bool unit_diagonal;
};

static inline void solve_sides(const struct systems *systems, integer matrix, integer first, int count) {
    const struct stack a = systems->a, b = systems->b, out = systems->out;
    double solved[LARGEST_ORDER][SIDES];
    for (integer i = 0; i < systems->order; i++) {
        double rest[SIDES];
        for (int j = 0; j < count; j++) rest[j] = *entry(&b, matrix, i, first + j);
        for (integer k = 0; k < i; k++)
            for (int j = 0; j < count; j++) rest[j] -= *entry(&a, matrix, i, k) * solved[k][j];
        const double pivot = systems->unit_diagonal ? 1 : *entry(&a, matrix, i, i);
        for (int j = 0; j < count; j++) solved[i][j] = rest[j] / pivot;
        for (int j = 0; j < count; j++) *entry(&out, matrix, i, first + j) = solved[i][j];
    }
}

void solve_stack(void *work, struct task task) {
    const struct systems *systems = work;
    for (integer matrix = task.start; matrix < task.stop; matrix++) {
        integer side = 0;
        for (; side + SIDES <= systems->sides; side += SIDES) solve_sides(systems, matrix, side, SIDES);
        for (; side < systems->sides; side++) solve_sides(systems, matrix, side, 1);
    }
}

/* diag(XAXᵀ) of a sparse X in compressed rows: each row picks the entries of A where its columns cross. */

#include "../native_rows.h"

struct forms {
    struct rows x;
    const double *a; /* without gaps */
    double *out;
};

void sparse_forms(void *work, struct task task) {
    const struct forms forms = *(const struct forms *)work;
    const struct rows x = forms.x;
    for (integer row = task.start; row < task.stop; row++) {
        const integer first = x.starts[row], end = x.starts[row + 1];
        double total = 0;
        for (integer i = first; i < end; i++) {
            const double *line = forms.a + column_of(&x, i) * x.width;
            double dot = 0;
            for (integer j = first; j < end; j++) dot += line[column_of(&x, j)] * x.values[j];
            total += dot * x.values[i];
        }
        forms.out[row] = total;
    }
}

/* Some rows of a CSR matrix, whose starts and columns the caller has checked. */

#include "../_backends/host/native.h"

struct rows {
    const integer *starts; /* of each row's entries, and the end of the last row's */
    const void *columns;
    const double *values;
    integer width;
    bool wide_columns;
};

static inline integer column_of(const struct rows *rows, integer at) {
    return rows->wide_columns ? ((const int64_t *)rows->columns)[at] : ((const int32_t *)rows->columns)[at];
}

/* Looks for NaN and infinity in gapless floats, eight bytes at a time. */

#include <string.h>

#include "native.h"

struct search {
    const char *words;
    uint64_t exponents; /* the bits of the exponent of each float in a word */
    _Atomic bool found;
};

/* An exponent of all ones, and no other, carries into the sign's bit when one is added to it. */
void find_nonfinite(void *work, struct task task) {
    struct search *search = work;
    const uint64_t exponents = search->exponents, ones = exponents & ~(exponents << 1);
    uint64_t sums = 0, word;
    for (integer at = task.start; at < task.stop; at++) {
        memcpy(&word, search->words + at * sizeof word, sizeof word);
        sums |= (word & exponents) + ones;
    }
    if (sums & ~exponents) search->found = true;
}

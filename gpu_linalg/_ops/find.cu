// Sets a flag if any entry of a strided array is zero or, without ZEROS, is NaN or infinite.
#include "elements.cuh"

struct Search {
  Extents extents;
  Strided<const ELEMENT> values;
  Strided<int32> flag;
};

extern "C" __global__ void find(const Search search) {
  bool found = false;
#pragma unroll
  for (int turn = 0; turn < ENTRIES_PER_THREAD; ++turn) {
    if (entry(turn) < search.extents.count) {
      const double value = widened(*search.values.at<DIMENSIONS>(search.extents.index<DIMENSIONS>(entry(turn))));
      found |= ZEROS ? value == 0.0 : !isfinite(value);
    }
  }
  if (found) *search.flag.first = 1;
}

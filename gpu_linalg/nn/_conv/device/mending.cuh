// With MENDING, the result holds cuDNN's sums already, and a kernel redoes only those that cannot be trusted.
#pragma once
#include "window.cuh"

struct Mending {
  const float* largest;  // in the images and in the filters
  double safe_product;   // of those two: below it, no sum is infinite or NaN
};

// Calls `sum` for each entry of `result` that needs it. To mend, a small grid will do, since it mostly ends at once.
template <class Function>
__device__ inline void each_entry(const Box& box, const Axis* axes, const Strided<ELEMENT>& result,
                                  const Mending& mending, Function sum) {
  if (!MENDING) {
    if (Place::number() < box.extents.count) sum(Place(box, axes));
    return;
  }
  if (double(mending.largest[0]) * mending.largest[1] < mending.safe_product) return;
  const bool all = !isfinite(mending.largest[1]);
  for (unsigned number = Place::number(); number < box.extents.count; number += gridDim.x * THREADS) {
    const Place at(box, axes, number);
    const auto theirs = widened(*result.at<5>(at.index));
    if (all || theirs == 0 || !isfinite(theirs)) sum(at);
  }
}

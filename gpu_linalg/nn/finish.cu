// Applies the epilogue to a product of type SOURCE. All arrays have DIMENSIONS dimensions of any strides.
#include "epilogue.cuh"

struct Finishing {
  Extents extents;
  Strided<ELEMENT> out;
  Strided<const SOURCE> product;
  Epilogue epilogue;
};

extern "C" __global__ void finish(const Finishing job) {
  Index indices[ENTRIES_PER_THREAD];
  Sum values[ENTRIES_PER_THREAD];
#pragma unroll
  for (int turn = 0; turn < ENTRIES_PER_THREAD; ++turn) {
    indices[turn] = job.extents.index<DIMENSIONS>(entry(turn));
    if (entry(turn) < job.extents.count) values[turn] = widened(*job.product.at<DIMENSIONS>(indices[turn]));
  }
#pragma unroll
  for (int turn = 0; turn < ENTRIES_PER_THREAD; ++turn) {
    if (entry(turn) >= job.extents.count) continue;
    values[turn] = job.epilogue.before_activation<DIMENSIONS>(values[turn], indices[turn]);
  }
#pragma unroll
  for (int turn = 0; turn < ENTRIES_PER_THREAD; ++turn) {
    if (entry(turn) >= job.extents.count) continue;
    store(job.out.at<DIMENSIONS>(indices[turn]), job.epilogue.activated(values[turn]));
  }
}

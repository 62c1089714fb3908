// Copies an array of type SOURCE into one of type TARGET. Both have DIMENSIONS dimensions of any strides.
#include "elements.cuh"

struct Conversion {
  Extents extents;
  Strided<TARGET> target;
  Strided<const SOURCE> source;
};

extern "C" __global__ void convert(const Conversion job) {
  Index indices[ENTRIES_PER_THREAD];
  SOURCE values[ENTRIES_PER_THREAD];
#pragma unroll
  for (int turn = 0; turn < ENTRIES_PER_THREAD; ++turn) {
    indices[turn] = job.extents.index<DIMENSIONS>(entry(turn));
    if (entry(turn) < job.extents.count) values[turn] = *job.source.at<DIMENSIONS>(indices[turn]);
  }
#pragma unroll
  for (int turn = 0; turn < ENTRIES_PER_THREAD; ++turn) {
    if (entry(turn) < job.extents.count) store(job.target.at<DIMENSIONS>(indices[turn]), widened(values[turn]));
  }
}

// Writes what each tap reads for one output of one channel. The blocks of a grid's column share the innermost taps.
#include "window.cuh"

struct Patches {
  Box box;
  Strided<ELEMENT> tile;  // the first tap's row of each channel
  Strided<const ELEMENT> x;
  Axis axes[3];
  int64 pitch;
};

extern "C" __global__ void patches(const Patches job) {
  if (own_entry() >= job.box.extents.count) return;
  const Index index = job.box.extents.index<5>(own_entry());
  const Axis &ax = job.axes[X], &ay = job.axes[Y], &az = job.axes[Z];
  const int64* steps = job.x.strides;
  const ELEMENT* __restrict__ image = job.x.first + (job.box.origin[IMAGE] + index.along[IMAGE]) * steps[IMAGE] +
                                      (job.box.origin[CHANNEL] + index.along[CHANNEL]) * steps[CHANNEL];
  ELEMENT* __restrict__ row = job.tile.at<5>(index);
  const int64 first_x = ax.first_input(job.box.origin[X] + index.along[X]);
  const int64 first_y = ay.first_input(job.box.origin[Y] + index.along[Y]);
  int64 z = az.first_input(job.box.origin[Z] + index.along[Z]);
  for (int tz = 0; tz < az.taps; ++tz, z += az.dilation) {
    int64 y = first_y;
    for (int ty = 0; ty < ay.taps; ++ty, y += ay.dilation, row += ax.taps * job.pitch) {
      const bool inside = az.holds(z) && ay.holds(y);
      const ELEMENT* line = image + (inside ? z * steps[Z] + y * steps[Y] : 0);
#pragma unroll 1
      for (int tx = blockIdx.y; tx < ax.taps; tx += gridDim.y) {
        const int64 x = first_x + tx * ax.dilation;
        row[tx * job.pitch] = inside && ax.holds(x) ? line[x * steps[X]] : ELEMENT();
      }
    }
  }
}

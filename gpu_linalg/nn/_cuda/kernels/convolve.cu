// Sums and finishes one output, with no patches. The padding's zeros are multiplied, as they are in gemm.
#include "epilogue.cuh"
#include "window.cuh"

struct Convolution {
  Box box;
  Strided<ELEMENT> out;
  Strided<const ELEMENT> x, w;  // w has its filters where x has its images
  Axis axes[3];
  int64 channels, filters;  // in a group
  Epilogue epilogue;
};

extern "C" __global__ void convolve(const Convolution job) {
  if (own_entry() >= job.box.extents.count) return;
  const Index index = job.box.extents.index<5>(own_entry());
  const Axis &ax = job.axes[X], &ay = job.axes[Y], &az = job.axes[Z];
  const int64 *steps = job.x.strides, *w_steps = job.w.strides;
  const unsigned filter = job.box.origin[CHANNEL] + index.along[CHANNEL];
  const ELEMENT* __restrict__ image = job.x.first + (job.box.origin[IMAGE] + index.along[IMAGE]) * steps[IMAGE] +
                                      filter / unsigned(job.filters) * job.channels * steps[CHANNEL];
  const ELEMENT* __restrict__ weights = job.w.first + filter * w_steps[IMAGE];
  const int64 first_x = ax.first_input(job.box.origin[X] + index.along[X]);
  const int64 first_y = ay.first_input(job.box.origin[Y] + index.along[Y]);
  const int64 first_z = az.first_input(job.box.origin[Z] + index.along[Z]);
  const int taps = ax.taps;
  const int64 hop = ax.dilation * steps[X];
  const bool clear = ax.holds(first_x) && ax.holds(first_x + (taps - 1) * ax.dilation);
  Sum sum = 0;
  for (int channel = 0; channel < job.channels; ++channel, image += steps[CHANNEL], weights += w_steps[CHANNEL]) {
    for (int tz = 0; tz < az.taps; ++tz) {
      for (int ty = 0; ty < ay.taps; ++ty) {
        const int64 z = first_z + tz * az.dilation, y = first_y + ty * ay.dilation;
        const bool inside = az.holds(z) && ay.holds(y);
        const ELEMENT* line = image + (inside ? z * steps[Z] + y * steps[Y] : 0);
        const ELEMENT* weight = weights + tz * w_steps[Z] + ty * w_steps[Y];
        if (taps > 7 && inside && clear) {  // a short loop would lose more by its warp's parting
          line += first_x * steps[X];
#pragma unroll 8
          for (int tx = 0; tx < taps; ++tx) sum += widened(line[tx * hop]) * widened(weight[tx * w_steps[X]]);
          continue;
        }
        int64 x = first_x;
#pragma unroll 1
        for (int tx = 0; tx < taps; ++tx, x += ax.dilation, weight += w_steps[X]) {
          sum += (inside && ax.holds(x) ? widened(line[x * steps[X]]) : 0) * widened(*weight);
        }
      }
    }
  }
  store(job.out.at<5>(index), job.epilogue.activated(job.epilogue.before_activation<5>(sum, index)));
}

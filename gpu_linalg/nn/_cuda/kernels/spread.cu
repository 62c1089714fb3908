// Sums one entry of dx over the outputs that read it: from dy and the filters if DIRECT, else from a tile of patches.
#include "window.cuh"

typedef decltype(widened(ELEMENT())) Sum;

struct Spreading {
  Box box;
  Strided<ELEMENT> dx;
  Strided<const SOURCE> source;  // dy, or the first tap's row of each channel
  Strided<const ELEMENT> w;      // with its filters as its images; for a tile, only the strides from tap to tap
  Axis axes[3];
  int64 channels, filters;  // in a group
};

extern "C" __global__ void spread(const Spreading job) {
  if (own_entry() >= job.box.extents.count) return;
  const Index index = job.box.extents.index<5>(own_entry());
  const Axis &ax = job.axes[X], &ay = job.axes[Y], &az = job.axes[Z];
  const int64 *steps = job.source.strides, *w_steps = job.w.strides;
  const unsigned channel = job.box.origin[CHANNEL] + index.along[CHANNEL];
  const SOURCE* __restrict__ image = job.source.first + (job.box.origin[IMAGE] + index.along[IMAGE]) * steps[IMAGE];
#if DIRECT
  const unsigned group = channel / unsigned(job.channels);
  const ELEMENT* __restrict__ weights =
      job.w.first + group * job.filters * w_steps[IMAGE] + (channel - group * job.channels) * w_steps[CHANNEL];
  image += group * job.filters * steps[CHANNEL];
#else
  image += channel * steps[CHANNEL];
#endif
  Sum sum = 0;
  for (int tz = 0; tz < az.taps; ++tz) {
    const int64 z = az.reader(job.box.origin[Z] + index.along[Z], tz);
    for (int ty = 0; ty < ay.taps && z >= 0; ++ty) {
      const int64 y = ay.reader(job.box.origin[Y] + index.along[Y], ty);
      for (int tx = 0; tx < ax.taps && y >= 0; ++tx) {
        const int64 x = ax.reader(job.box.origin[X] + index.along[X], tx);
        if (x < 0) continue;
        const SOURCE* value = image + z * steps[Z] + y * steps[Y] + x * steps[X];
        const int64 tap = tz * w_steps[Z] + ty * w_steps[Y] + tx * w_steps[X];
#if DIRECT
        for (int filter = 0; filter < job.filters; ++filter) {
          sum += widened(value[filter * steps[CHANNEL]]) * widened(weights[tap + filter * w_steps[IMAGE]]);
        }
#else
        sum += value[tap];
#endif
      }
    }
  }
  store(job.dx.at<5>(index), sum);
}

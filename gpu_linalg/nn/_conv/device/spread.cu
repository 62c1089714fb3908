// Sums one entry of dx over the outputs that read it: from dy and the filters if DIRECT, else from a tile of patches.
#include "mending.cuh"

typedef decltype(widened(ELEMENT())) Sum;

struct Spreading {
  Box box;
  Strided<ELEMENT> dx;
  Strided<const SOURCE> source;  // dy, or the first tap's row of each channel
  Strided<const ELEMENT> w;      // with its filters as its images; for a tile, only the strides from tap to tap
  Axis axes[3];
  int64 channels, filters;  // in a group; a tile counts as one filter for each channel
  Mending mending;
};

extern "C" __global__ void spread(const Spreading job) {
  each_entry(job.box, job.axes, job.dx, job.mending, [&](const Place& at) {
    const unsigned group = DIRECT ? at.channel / unsigned(job.channels) : at.channel;
    const int64 first_filter = group * job.filters, channel = at.channel - group * job.channels;
    const SOURCE* image =
        job.source.first + at.image * job.source.strides[IMAGE] + first_filter * job.source.strides[CHANNEL];
    const ELEMENT* weights = job.w.first + first_filter * job.w.strides[IMAGE] + channel * job.w.strides[CHANNEL];
    Sum sum = 0;
#pragma unroll 1
    for (int filter = 0; filter < (DIRECT ? int(job.filters) : 1); ++filter) {
      UNROLLED for (int tz = 0; tz < at.z.taps(); ++tz) {
        UNROLLED for (int ty = 0; ty < at.y.taps(); ++ty) {
          PARTLY_UNROLLED for (int tx = 0; tx < at.x.taps(); ++tx) {
            const Offset z = at.z.reader(tz), y = at.y.reader(ty), x = at.x.reader(tx);
            const Offset output = offset_in(job.source, z, y, x), tap = offset_in(job.w, tz, ty, tx);
            const bool read = (z | y | x) >= 0;
            // Loads under a predicate, and not behind a branch, are all in flight at once.
            const Sum value = read ? widened(image[DIRECT ? output : output + tap]) : 0;
            sum += DIRECT ? value * (read ? widened(weights[tap]) : 0) : value;
          }
        }
      }
      image += job.source.strides[CHANNEL];
      weights += job.w.strides[IMAGE];
    }
    store(job.dx.at<5>(at.index), sum);
  });
}

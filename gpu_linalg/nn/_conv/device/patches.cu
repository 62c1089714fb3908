// Writes what each tap reads for one output of one channel. A large filter's innermost taps are shared by the blocks
// of a grid's column.
#include "window.cuh"

struct Patches {
  Box box;
  Strided<ELEMENT> tile;  // the first tap's row of each channel
  Strided<const ELEMENT> x;
  Axis axes[3];
  int64 pitch;
};

extern "C" __global__ void patches(const Patches job) {
  if (Place::number() >= job.box.extents.count) return;
  const Place at(job.box, job.axes);
  const ELEMENT* __restrict__ image =
      job.x.first + at.image * job.x.strides[IMAGE] + at.channel * job.x.strides[CHANNEL];
  ELEMENT* __restrict__ row = job.tile.at<5>(at.index);
  UNROLLED for (int tz = 0; tz < at.z.taps(); ++tz) {
    UNROLLED for (int ty = 0; ty < at.y.taps(); ++ty, row += at.x.taps() * job.pitch) {
      PARTLY_UNROLLED for (int tx = TAPS_X ? 0 : blockIdx.y; tx < at.x.taps(); tx += TAPS_X ? 1 : gridDim.y) {
        const Offset z = at.z.input(tz), y = at.y.input(ty), x = at.x.input(tx);
        row[tx * job.pitch] = (z | y | x) < 0 ? ELEMENT() : image[offset_in(job.x, z, y, x)];
      }
    }
  }
}

// Sums and finishes one output, with no patches. The padding's zeros are multiplied, as they are in gemm.
// With ONLY_SPECIAL, `out` holds the sums already, and a finite one is kept unless its filter is special.
#include "epilogue.cuh"
#include "window.cuh"

struct Convolution {
  Box box;
  Strided<ELEMENT> out;
  Strided<const ELEMENT> x, w;  // w has its filters where x has its images
  Axis axes[3];
  int64 channels, filters;  // in a group
  const int64* special;     // for each filter
  int64 has_no_epilogue;
  Epilogue epilogue;
};

extern "C" __global__ void convolve(const Convolution job) {
  if (Place::number() >= job.box.extents.count) return;
  const Place at(job.box, job.axes);
  const int64 first_channel = at.channel / unsigned(job.filters) * job.channels;
  const ELEMENT* image = job.x.first + at.image * job.x.strides[IMAGE] + first_channel * job.x.strides[CHANNEL];
  const ELEMENT* weights = job.w.first + at.channel * job.w.strides[IMAGE];
  Sum sum = ONLY_SPECIAL ? widened(*job.out.at<5>(at.index)) : 0;
  const bool kept = ONLY_SPECIAL && (isfinite(sum) & !job.special[at.channel]);
  if (kept && job.has_no_epilogue) return;
  if (!kept) sum = 0;
#pragma unroll 1
  for (int channel = 0; channel < int(job.channels) && !kept; ++channel) {
    UNROLLED for (int tz = 0; tz < at.z.taps(); ++tz) {
      UNROLLED for (int ty = 0; ty < at.y.taps(); ++ty) {
        PARTLY_UNROLLED for (int tx = 0; tx < at.x.taps(); ++tx) {
          const Offset z = at.z.input(tz), y = at.y.input(ty), x = at.x.input(tx);
          const Sum value = (z | y | x) < 0 ? 0 : widened(image[offset_in(job.x, z, y, x)]);
          sum += value * widened(weights[offset_in(job.w, tz, ty, tx)]);
        }
      }
    }
    image += job.x.strides[CHANNEL];
    weights += job.w.strides[CHANNEL];
  }
  store(job.out.at<5>(at.index), job.epilogue.activated(job.epilogue.before_activation<5>(sum, at.index)));
}

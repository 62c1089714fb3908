// Sums and finishes one output, with no patches. The padding's zeros are multiplied, as they are in gemm.
#include "epilogue.cuh"
#include "mending.cuh"

struct Convolution {
  Box box;
  Strided<ELEMENT> out;
  Strided<const ELEMENT> x, w;  // w has its filters where x has its images
  Axis axes[3];
  int64 channels, filters;  // in a group
  Mending mending;
  Epilogue epilogue;
};

// For a row of a long filter that reaches no padding.
__device__ inline Sum plus_row(Sum sum, const ELEMENT* x, Offset x_step, const ELEMENT* w, Offset w_step, int taps) {
#pragma unroll 8
  for (int tap = 0; tap < taps; ++tap) sum += widened(x[tap * x_step]) * widened(w[tap * w_step]);
  return sum;
}

extern "C" __global__ void convolve(const Convolution job) {
  each_entry(job.box, job.axes, job.out, job.mending, [&](const Place& at) {
    const int64 first_channel = at.channel / unsigned(job.filters) * job.channels;
    const ELEMENT* image = job.x.first + at.image * job.x.strides[IMAGE] + first_channel * job.x.strides[CHANNEL];
    const ELEMENT* weights = job.w.first + at.channel * job.w.strides[IMAGE];
    Sum sum = 0;
#pragma unroll 1
    for (int channel = 0; channel < int(job.channels); ++channel) {
      UNROLLED for (int tz = 0; tz < at.z.taps(); ++tz) {
        UNROLLED for (int ty = 0; ty < at.y.taps(); ++ty) {
          const Offset z = at.z.input(tz), y = at.y.input(ty), first = at.x.input(0);
          if (!TAPS_X && (z | y | first | at.x.input(at.x.taps() - 1)) >= 0) {
            sum = plus_row(sum, image + offset_in(job.x, z, y, first), job.axes[X].dilation * job.x.strides[X],
                           weights + offset_in(job.w, tz, ty, 0), job.w.strides[X], at.x.taps());
            continue;
          }
          PARTLY_UNROLLED for (int tx = 0; tx < at.x.taps(); ++tx) {
            const Offset x = at.x.input(tx);
            const Sum value = (z | y | x) < 0 ? 0 : widened(image[offset_in(job.x, z, y, x)]);
            sum += value * widened(weights[offset_in(job.w, tz, ty, tx)]);
          }
        }
      }
      image += job.x.strides[CHANNEL];
      weights += job.w.strides[CHANNEL];
    }
    store(job.out.at<5>(at.index), job.epilogue.activated(job.epilogue.before_activation<5>(sum, at.index)));
  });
}

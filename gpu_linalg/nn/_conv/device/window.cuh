// A convolution in three dimensions; one that has fewer gets dimensions of size 1. Each thread takes one entry.
//
// Index arithmetic takes most of these kernels' time. So OFFSET is `int` where an image is small enough, and TAPS_X,
// TAPS_Y and TAPS_Z give a small filter's shape, whose loops then unroll. They are 0 for a large one.
// WIDEST_STRIDE is 1, 2, or 3 for any larger one.
#pragma once
#include "elements.cuh"

typedef OFFSET Offset;

// The dimensions of an image array, innermost first.
enum { X, Y, Z, CHANNEL, IMAGE };

// Tap t of output j reads input j × stride + t × dilation − before.
struct Axis {
  int64 size, taps, outputs, stride, dilation, before;
};

// The box of an image array that one launch covers.
struct Box {
  Extents extents;
  int64 origin[MOST_DIMENSIONS];
};

// An axis as the thread that has one position on it sees it.
template <int TAPS>
struct Line {
  const Axis axis;
  const Offset position;

  __device__ int taps() const { return TAPS ? TAPS : int(axis.taps); }

  // For an output: the input that this tap reads, or a negative number in the padding.
  __device__ Offset input(int tap) const {
    const Offset input = position * Offset(axis.stride) + tap * Offset(axis.dilation) - Offset(axis.before);
    return input < Offset(axis.size) ? input : -1;
  }

  // For an input: the output that reads it with this tap, or a negative number.
  __device__ Offset reader(int tap) const {
    const Offset distance = position + Offset(axis.before) - tap * Offset(axis.dilation), stride = axis.stride;
    if (WIDEST_STRIDE == 1) return distance < Offset(axis.outputs) ? distance : -1;
    const Offset output = WIDEST_STRIDE == 2 ? distance >> (stride - 1) : distance / stride;
    return output * stride == distance && output < Offset(axis.outputs) ? output : -1;
  }
};

// A thread's entry.
struct Place {
  const Index index;
  const Line<TAPS_X> x;
  const Line<TAPS_Y> y;
  const Line<TAPS_Z> z;
  const unsigned channel;
  const int64 image;

  __device__ static unsigned number() { return blockIdx.x * THREADS + threadIdx.x; }

  __device__ Place(const Box& box, const Axis* axes, unsigned entry = number())
      : index(box.extents.index<5>(entry)),
        x{axes[X], Offset(box.origin[X] + index.along[X])},
        y{axes[Y], Offset(box.origin[Y] + index.along[Y])},
        z{axes[Z], Offset(box.origin[Z] + index.along[Z])},
        channel(box.origin[CHANNEL] + index.along[CHANNEL]),
        image(box.origin[IMAGE] + index.along[IMAGE]) {}
};

template <class T>
__device__ inline Offset offset_in(const Strided<T>& array, Offset z, Offset y, Offset x) {
  return z * Offset(array.strides[Z]) + y * Offset(array.strides[Y]) + x * Offset(array.strides[X]);
}

#if TAPS_X
#define UNROLLED _Pragma("unroll")
#define PARTLY_UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("unroll 1")
#define PARTLY_UNROLLED _Pragma("unroll 4")
#endif

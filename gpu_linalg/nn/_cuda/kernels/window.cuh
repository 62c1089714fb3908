// A convolution in three dimensions; one that has fewer gets dimensions of size 1. Each thread takes one entry.
#pragma once
#include "elements.cuh"

// The dimensions of an image array, innermost first.
enum { X, Y, Z, CHANNEL, IMAGE };

// Tap t of output j reads input j × stride + t × dilation − before.
struct Axis {
  int64 size, taps, outputs, stride, dilation, before;

  __device__ int64 first_input(int64 output) const { return output * stride - before; }
  __device__ bool holds(int64 input) const { return static_cast<unsigned long long>(input) < size; }

  // The output that reads this input with this tap, or -1.
  __device__ int64 reader(int64 input, int64 tap) const {
    const int64 distance = input + before - tap * dilation;
    if (distance < 0) return -1;
    int64 output = distance;
    if (stride > 1) {  // a 64-bit division takes several times as long
      output = (distance | stride) >> 32 ? distance / stride : unsigned(distance) / unsigned(stride);
    }
    return output * stride == distance && output < outputs ? output : -1;
  }
};

// The box of an image array that one launch covers.
struct Box {
  Extents extents;
  int64 origin[MOST_DIMENSIONS];
};

__device__ inline unsigned own_entry() { return blockIdx.x * THREADS + threadIdx.x; }

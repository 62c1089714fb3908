// clip(activation(scale · product + residual_scale · residual + bias)), for arrays of type ELEMENT.
#pragma once
#include "elements.cuh"

typedef decltype(widened(ELEMENT())) Sum;

// In the order of `ACTIVATIONS` in _activations.py.
enum Activation { NONE, RELU, GELU, GELU_TANH, SIGMOID, EXP };

// An array, or a constant if there is none.
struct Term {
  Strided<const ELEMENT> array;
  double constant;

  template <int USED>
  __device__ Sum at(const Index& index) const {
    return array.first ? widened(*array.at<USED>(index)) : static_cast<Sum>(constant);
  }
};

// Unlike fmax and fmin, these keep NaN.
__device__ inline Sum at_least(Sum value, Sum bound) { return value < bound ? bound : value; }
__device__ inline Sum at_most(Sum value, Sum bound) { return value > bound ? bound : value; }

__device__ inline Sum sigmoid(Sum z) { return 1 / (1 + exp(-z)); }

// Not inlined: its code is long, and most epilogues never reach it.
__device__ __noinline__ Sum smooth(Sum z, int64 activation) {
  if (activation == SIGMOID) return sigmoid(z);
  if (activation == EXP) return exp(z);
  z = at_least(z, -1000);  // both forms of GELU are zero there, and -inf would give -inf × 0
  if (activation == GELU) return z * (erfc(z * Sum(-0.70710678118654752440)) / 2);
  constexpr double FACTOR = 1.59576912160573071176;  // 2√(2/π)
  return z * sigmoid((z * z * Sum(FACTOR * 0.044715) + Sum(FACTOR)) * z);
}

struct Epilogue {
  Term scale, residual, residual_scale, bias;
  double low, high;
  int64 activation;

  template <int USED>
  __device__ Sum before_activation(Sum product, const Index& index) const {
    const Sum kept = residual_scale.at<USED>(index) * residual.at<USED>(index);
    return scale.at<USED>(index) * product + kept + bias.at<USED>(index);
  }

  __device__ Sum activated(Sum z) const {
    if (activation == RELU) z = at_least(z, 0);
    if (activation > RELU) z = smooth(z, activation);
    return at_most(at_least(z, static_cast<Sum>(low)), static_cast<Sum>(high));
  }
};

// The functions of scipy.special that CUDA's library lacks, with SciPy's values at poles and infinities.
#pragma once
#include "entries.cuh"

constexpr double PI = 3.141592653589793, LN_2 = 0.6931471805599453, ROOT_HALF = 0.7071067811865476;

// One copy of each, however many functions use it: compiling takes as long as the code is.
__device__ __noinline__ double log_of(double x) { return log(x); }
__device__ __noinline__ double log_1p(double x) { return log1p(x); }
__device__ __noinline__ double tangent(double x) { return tan(x); }
__device__ __noinline__ double scaled_erfc(double x) { return erfcx(x); }

// Near a half the odds are near 1, but their excess over 1 has all its digits.
__device__ inline double logit(double p) {
  return p > 0.3 && p < 0.7 ? log_1p((2 * p - 1) / (1 - p)) : log_of(p / (1 - p));
}

__device__ inline double log_expit(double x) {
  const double excess = log_1p(exp(-fabs(x)));
  return x < 0 ? x - excess : -excess;
}

// erfc. SciPy rounds the square before it takes the exponential, which moves the far tail by hundreds of units in the
// last place, and gives 0 once that is no normal number. Both are followed, so that the routes agree.
__device__ __noinline__ double upper_tail(double x) {
  if (!(x >= 1)) return x > -1 ? 1 - erf(x) : 2 - exp(-x * x) * scaled_erfc(-x);
  const double square = __dmul_rn(x, x);
  return square > 1024 * LN_2 ? 0 : exp(-square) * scaled_erfc(x);
}

__device__ inline double log_ndtr(double x) {
  const double t = x * ROOT_HALF;
  return x < -1 ? log_of(scaled_erfc(-t) / 2) - t * t : log_1p(-upper_tail(t) / 2);
}

// SciPy's is infinite wherever 1/x is.
__device__ inline double log_gamma(double x) {
  return fabs(x) == infinity() ? x : fabs(x) <= 0x1p-1024 ? infinity() : lgamma(x);
}

// From here on ψ(z) = log z - P(1/z) to the last digit, where P(t) = t/2 + Σ B₂ₖ t²ᵏ / 2k.
constexpr int ASYMPTOTIC = 11;

struct Series {
  double value, slope;  // P(u), and (P(u) - P(v)) / (u - v) with no cancellation
};

__device__ inline Series bernoulli_series(double u, double v) {
  constexpr double terms[] = {1. / 12, -691. / 32760, 1. / 132, -1. / 240, 1. / 252, -1. / 120, 1. / 12, 0};
  double value = -3617. / 8160, slope = 0;
  EACH(k, 8) {
    slope = slope * (v * v) + value;
    value = value * (u * u) + terms[k];
  }
  return {u / 2 + value, 0.5 + slope * (u + v)};
}

// For x > -1, as ψ(x) - ψ(r), where r is the zero on x's side of the pole at 0. By the recurrence that is x - r times
// a sum of positive terms, so the result keeps its digits however near the zero x is.
__device__ inline double digamma_from_zero(double x) {
  const double zero = x > 0 ? 1.4616321449683622 : -0.5040830082644554;
  const double distance = (x - zero) - (x > 0 ? 9.549995429965697e-17 : -8.15428206243813e-18);
  double sum = 0;
#pragma unroll 1
  for (int k = ASYMPTOTIC; k >= 0; --k) sum += distance / (zero + k) / (x + k);
  const double u = 1 / (x + (ASYMPTOTIC + 1)), v = 1 / (zero + (ASYMPTOTIC + 1));
  return sum + (log_1p(distance * v) + distance * u * v * bernoulli_series(u, v).slope);
}

__device__ inline double digamma(double x) {
  if (x == 0) return -1 / x;
  if (x < 0 && x == floor(x)) return not_a_number();
  double reflection = 0;
  // ψ(x) = ψ(1 - x) - π cot πx. SciPy rounds π times the fraction of x, which costs digits just right of each pole.
  // That is followed, so that the routes agree.
  if (x < -0.8) {
    reflection = PI / tangent(PI * (x - trunc(x)));
    x = 1 - x;
  }
  return (x < ASYMPTOTIC ? digamma_from_zero(x) : log_of(x) - bernoulli_series(1 / x, 0).value) - reflection;
}

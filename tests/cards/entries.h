// What map.cu, reduce.cu and design.cu need besides emulator.h. The C library stands in for CUDA's, and SciPy where
// that has none.

#define __noinline__

using std::fabs;
struct { unsigned x, y; } gridDim;

extern "C" {
double (*erfcx)(double), (*normcdfinv)(double);
void set_grid(unsigned x, unsigned y) { gridDim = {x, y}; }
}

unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
double __dmul_rn(double a, double b) { return a * b; }
double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

// Only one thread runs at a time, so any access is atomic.
template <class T>
void atomicAdd(T* target, T value) { *target += value; }
template <class T>
void atomicOr(T* target, T value) { *target |= value; }
template <class T>
void atomicMax(T* target, T value) { *target = max(*target, value); }

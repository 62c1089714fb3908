// What map.cu and reduce.cu need besides emulator.h. The C library stands in for CUDA's, and SciPy where that has none.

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

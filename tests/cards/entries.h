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

// Reduced to within a quarter turn first, so that they keep their digits near each zero.
#define sinpi(x) double(sinl(M_PIl * remainder(x, 1)) * (fabs(remainder(x, 2)) > 0.5 ? -1 : 1))
#define cospi(x) double(sinl(M_PIl * (0.5 - fabs(remainder(x, 2)))))

// Copies the lower triangles of a run of square matrices into column-major ones, and zeroes their upper triangles.
// The source may be the target. Any grid covers the run.
struct Run {
  const double* source;
  double* target;
  long long down, across, source_stride, leading, target_stride, size, count;
};

extern "C" __global__ void copy_lower(const Run run) {
  const long long entries = run.count * run.size * run.size, step = 1LL * gridDim.x * blockDim.x;
  for (long long entry = 1LL * blockIdx.x * blockDim.x + threadIdx.x; entry < entries; entry += step) {
    const long long line = entry / run.size, row = entry - line * run.size;
    const long long matrix = line / run.size, column = line - matrix * run.size;
    double* target = run.target + matrix * run.target_stride + column * run.leading + row;
    if (row < column) {
      *target = 0.0;
    } else if (run.source != run.target) {
      *target = run.source[matrix * run.source_stride + row * run.down + column * run.across];
    }
  }
}

// Transposes the lower triangles of a run of column-major matrices in place, and leaves zeros below the diagonal.
// One thread has both an entry and its mirror image. Any grid covers the run.
struct Run {
  double* values;
  long long leading, stride, size, count;
};

extern "C" __global__ void flip_lower(const Run run) {
  const long long entries = run.count * run.size * run.size, step = 1LL * gridDim.x * blockDim.x;
  for (long long entry = 1LL * blockIdx.x * blockDim.x + threadIdx.x; entry < entries; entry += step) {
    const long long line = entry / run.size, row = entry - line * run.size;
    const long long matrix = line / run.size, column = line - matrix * run.size;
    if (row > column) {
      double* values = run.values + matrix * run.stride;
      values[row * run.leading + column] = values[column * run.leading + row];
      values[column * run.leading + row] = 0.0;
    }
  }
}

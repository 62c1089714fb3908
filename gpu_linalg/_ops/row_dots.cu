// The dot product of each row of x with the same row of y. `lanes` neighbouring threads, a power of two up to 32,
// share a row. Blocks are whole warps.
struct Rows {
  const double *x, *y;
  double* out;
  long long x_down, x_across, y_down, y_across, out_step, rows, columns, lanes;
};

extern "C" __global__ void row_dots(const Rows rows) {
  const long long thread = 1LL * blockIdx.x * blockDim.x + threadIdx.x;
  const int lanes = static_cast<int>(rows.lanes), lane = threadIdx.x & (lanes - 1);
  const long long row = thread >> (__ffs(lanes) - 1);
  double sum = 0.0;
  if (row < rows.rows) {
    const double *x = rows.x + row * rows.x_down, *y = rows.y + row * rows.y_down;
#pragma unroll 4
    for (long long column = lane; column < rows.columns; column += lanes) {
      sum += x[column * rows.x_across] * y[column * rows.y_across];
    }
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, distance);
  if (row < rows.rows && lane == 0) rows.out[row * rows.out_step] = sum;
}

// Copies the lower triangle of a column-major matrix onto its upper one. Blocks are 32 by 8 threads.
struct Square {
  ELEMENT* values;
  long long leading, size;
};

extern "C" __global__ void mirror(const Square square) {
  __shared__ ELEMENT tile[32][33];
  if (blockIdx.x < blockIdx.y) return;
  const long long first_row = 32LL * blockIdx.x, first_column = 32LL * blockIdx.y;
  for (int j = threadIdx.y; j < 32; j += 8) {
    const long long row = first_row + threadIdx.x, column = first_column + j;
    if (column < row && row < square.size) tile[j][threadIdx.x] = square.values[column * square.leading + row];
  }
  __syncthreads();
  for (int i = threadIdx.y; i < 32; i += 8) {
    const long long row = first_row + i, column = first_column + threadIdx.x;
    if (column < row && row < square.size) square.values[row * square.leading + column] = tile[threadIdx.x][i];
  }
}

// Where a row lies along an axis of a table, and its value there. axes.py fills these structs.
#pragma once
#include "entries.cuh"

enum Kind { KEY, ENTRIES, BASIS, NUMBERS };
enum Stored { F64, F32, F16, I8, U8, I16, U16, I32, U32, I64, U64 };

constexpr int MOST_AXES = 56, MOST_ARRAYS = 64;
// The rows that a thread loads together, so that it waits for memory once for them all.
constexpr int TURNS = 4;

struct Array {
  const char* first;
  int64 down, across;
  int type;
  unsigned columns;
};

struct Axis {
  int64 stride;
  unsigned first, count;
  int kind, array;  // its source's arrays follow one another from `array` on
};

struct Axes {
  Axis axes[MOST_AXES];
  Array arrays[MOST_ARRAYS];
};

// A sum that nothing has been added to is -0, and no other is. So a pair of levels that no row has takes no part in a
// product with a basis, which may be infinite there.
constexpr int64 UNTOUCHED = LEAST_INT64;
__device__ inline double untouched() { return __longlong_as_double(UNTOUCHED); }
__device__ inline bool is_touched(double sum) { return __double_as_longlong(sum) != UNTOUCHED; }
__device__ inline double touched(double value) { return value + 0.0; }

__device__ inline double from_half(unsigned bits) {
  const uint64 sign = uint64(bits >> 15) << 63, rest = uint64(bits & 0x7fff) << 42;
  const uint64 special = (bits & 0x7c00) == 0x7c00 ? 0x7ffULL << 52 : 0;
  return __longlong_as_double(sign | rest | special) * 0x1p1008;
}

// Some rows of an array. Counting them in 32 bits, from one that a whole block has in common, saves registers.
template <int N>
struct Lines {
  int64 origin;
  unsigned at[N];
};

template <class Stored, class T, int N>
__device__ __forceinline__ void read_lines(const char* first, int64 down, const Lines<N>& lines, T (&values)[N]) {
  const Stored* origin = reinterpret_cast<const Stored*>(first) + lines.origin * down;
  EACH(turn, N) values[turn] = T(origin[down * lines.at[turn]]);
}

template <int N>
__device__ __forceinline__ void read_values(const char* first, int64 down, int type, const Lines<N>& lines,
                                            double (&values)[N]) {
  if (type == F64) return read_lines<double>(first, down, lines, values);
  if (type == F32) return read_lines<float>(first, down, lines, values);
  if (type == I8) return read_lines<int8>(first, down, lines, values);
  if (type == U8) return read_lines<uint8>(first, down, lines, values);
  if (type == I16) return read_lines<int16>(first, down, lines, values);
  if (type == U16) return read_lines<uint16>(first, down, lines, values);
  if (type == I32) return read_lines<int32>(first, down, lines, values);
  if (type == U32) return read_lines<uint32>(first, down, lines, values);
  if (type == I64) return read_lines<int64>(first, down, lines, values);
  if (type == U64) return read_lines<uint64>(first, down, lines, values);
  unsigned bits[N];
  read_lines<uint16>(first, down, lines, bits);
  EACH(turn, N) values[turn] = from_half(bits[turn]);
}

// Codes and positions are never negative.
template <class T, int N>
__device__ __forceinline__ void read_indices(const Array& array, const Lines<N>& rows, T (&indices)[N]) {
  if (array.type <= U8) read_lines<uint8>(array.first, array.down, rows, indices);
  else if (array.type <= U16) read_lines<uint16>(array.first, array.down, rows, indices);
  else if (array.type <= U32) read_lines<uint32>(array.first, array.down, rows, indices);
  else read_lines<uint64>(array.first, array.down, rows, indices);
}

__device__ __forceinline__ int64 index_at(const Array& array, int64 row) {
  int64 index[1];
  read_indices(array, Lines<1>{row}, index);
  return index[0];
}

struct Column {
  const char* first;
  int64 down;
  int type;

  template <int N>
  __device__ __forceinline__ void read(const Lines<N>& lines, double (&values)[N]) const {
    read_values(first, down, type, lines, values);
  }
};

__device__ __forceinline__ Column column_in(const Array& array, unsigned column) {
  const int type = array.type, bytes = type == F64 ? 8 : type == F32 ? 4 : type == F16 ? 2 : 1 << (type - I8) / 2;
  return {array.first + array.across * column * bytes, array.down, type};
}

// Of a basis or of numbers.
__device__ __forceinline__ Column column_at(const Axes& all, const Axis& axis, unsigned place) {
  int array = axis.array + (axis.kind == BASIS);
  unsigned column = axis.first + place;
  while (column >= all.arrays[array].columns) column -= all.arrays[array++].columns;
  return column_in(all.arrays[array], column);
}

// Where such a column has these rows' values.
template <int N>
__device__ __forceinline__ Lines<N> lines_of(const Axes& all, const Axis& axis, const Lines<N>& rows) {
  Lines<N> lines = rows;
  if (axis.kind == BASIS) read_indices(all.arrays[axis.array], rows, lines.at), lines.origin = 0;
  return lines;
}

// Adds where rows lie along `count` keys. One whose code is outside an axis is no longer `inside`.
template <class Offset, int N>
__device__ __forceinline__ void follow_keys(const Axes& all, int first, int count, const Lines<N>& rows,
                                            Offset (&offsets)[N], bool (&inside)[N]) {
#pragma unroll 1
  for (int key = first; key < first + count; ++key) {
    const Axis& axis = all.axes[key];
    unsigned codes[N];
    read_indices(all.arrays[axis.array], rows, codes);
    EACH(turn, N) {
      const unsigned place = codes[turn] - axis.first;
      if (place < axis.count) offsets[turn] += Offset(axis.stride) * place;
      else inside[turn] = false;
    }
  }
}

// One row's stored entries along a sparse axis. Where there is no such axis, it has a single entry, of 1.
struct RowEntries {
  int64 start = 0, stop = 1;
  int axis;

  __device__ __forceinline__ RowEntries(const Axes& all, int axis, int64 row) : axis(axis) {
    if (axis < 0) return;
    const int array = all.axes[axis].array;
    const int64 origin = index_at(all.arrays[array], 0);
    start = index_at(all.arrays[array], row) - origin, stop = index_at(all.arrays[array + 1], row) - origin;
  }

  // Adds its offset and multiplies by its value, unless it is outside the axis.
  __device__ __forceinline__ bool apply(const Axes& all, int64 entry, int64& offset, double& value) const {
    if (axis < 0) return true;
    const Axis& own = all.axes[axis];
    const unsigned place = unsigned(index_at(all.arrays[own.array + 2], entry)) - own.first;
    if (place >= own.count) return false;
    double stored[1];
    column_in(all.arrays[own.array + 3], 0).read(Lines<1>{entry}, stored);
    offset += own.stride * place, value *= stored[0];
    return true;
  }
};

// Calls `visit(offset, value)` for each combination of a row's entries along `count` sparse axes, which is at most 2.
template <class Visit>
__device__ __forceinline__ void visit_entries(const Axes& all, int first, int count, int64 row, Visit visit) {
  const RowEntries outer(all, count > 1 ? first + 1 : -1, row), inner(all, count > 0 ? first : -1, row);
#pragma unroll 1
  for (int64 one = outer.start; one < outer.stop; ++one) {
    int64 outer_offset = 0;
    double outer_value = 1;
    if (!outer.apply(all, one, outer_offset, outer_value)) continue;
#pragma unroll 1
    for (int64 other = inner.start; other < inner.stop; ++other) {
      int64 offset = outer_offset;
      double value = outer_value;
      if (inner.apply(all, other, offset, value)) visit(offset, value);
    }
  }
}

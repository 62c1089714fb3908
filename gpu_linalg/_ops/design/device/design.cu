// The kernels of a design's products. Their arguments describe the design, so this one module serves every design.
#include "fold.cuh"
#include "look_up.cuh"
#include "tabulate.cuh"

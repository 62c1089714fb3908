// The kernels of a design's products. Their arguments describe the design, so these few serve every design.
#include "fold.cuh"
#include "look_up.cuh"
#include "tabulate.cuh"

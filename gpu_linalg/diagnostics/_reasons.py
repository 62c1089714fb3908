"""What each reason code means in general."""

MEANINGS = {
    "empty": "an operand is empty, so there is nothing for a GPU to do",
    "unsupported_type": "the GPU route does not handle these operand types in this operation",
    "no_gpu_route": "this operation runs on the CPU in every mode",
    "mode_cpu": "the policy's mode is cpu",
    "mode_gpu": "the policy's mode is gpu",
    "below_threshold": "the call is too small, or moves too much data, for a GPU to pay",
    "above_threshold": "the call meets every threshold that is set",
    "predicted_faster": "the GPU is predicted to be faster, transfers included",
    "trial": "the route that is predicted to be slower was timed, in case the prediction is wrong",
    "with_its_rows": "the call went where the rows of its Array lie, so that they need not move",
    "startup_cost": "a GPU, if there is one, would not yet have saved the time that starting CUDA takes",
    "no_device": "no usable GPU was found",
    "forked": "this process was forked after CUDA had started, and CUDA does not survive a fork",
    "device_failed": "a device failed",
    "does_not_fit": "the smallest piece of the call exceeds the device memory allowed",
    "invalid_input": "the input was refused",
    "ill_conditioned": "the normal equations could not give the digits, so wls used QR or exact sums, on the CPU",
    "unsupported_option": "statsmodels or scikit-learn did the fit: it was too small to gain, or of a kind not sped up",
    "converted": "a resident array was read as a NumPy array, so what its reader does with it runs on the CPU",
    "out_of_memory": "device memory ran out",
    "verification_failed": "a GPU result disagreed with its spot check on the CPU",
}


def meaning(reason: str) -> str:
    return MEANINGS.get(reason, "this release does not know the reason code")

"""The operations on a device, real or simulated: tiles, products and the epilogue, all in the scratch memory."""

"""The arrays that users hold from call to call."""

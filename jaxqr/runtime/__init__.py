"""The host: preparing data, choosing how to run, compiled programs, devices and BLAS."""

"""The CPU's fast training paths, as autograd steps over the kernels. All else is plain torch."""

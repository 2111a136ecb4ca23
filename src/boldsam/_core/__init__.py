"""Internal basics that every package needs: files, formats, checks and the CPU. Free of torch."""

"""What every package needs: files, formats, checks, and the CPU. Internal, and free of torch."""

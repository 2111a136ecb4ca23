"""Everything that exists only so that the files of earlier releases keep opening."""

"""The passes that rewrite a graph before it is stored or run, each in a file of its own."""

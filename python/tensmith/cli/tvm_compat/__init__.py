"""TVM's command-line grammar and config files."""

"""The custom_cpu device. tensmith finds its library through an entry point."""

"""Stubs generated from proto/sensecert/v1 by `make stubs`."""

"""Emitting arranges lowered operations into functions and passes over tiles, and prints them as a module."""

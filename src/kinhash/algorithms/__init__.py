"""One package a method. Arrays go in and come out, and no package imports another."""

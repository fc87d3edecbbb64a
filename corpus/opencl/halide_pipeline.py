"""Compiles a one-line pipeline for OpenCL into the given folder, and prints where the headers are."""

import sys

import halide as hl


def main(folder: str) -> None:
    x, outer, inner = hl.Var("x"), hl.Var("outer"), hl.Var("inner")
    doubled = hl.Func("doubled")
    doubled[x] = x * 2
    doubled.gpu_tile(x, outer, inner, 8)
    doubled.compile_to_static_library(f"{folder}/doubled", [], "doubled", hl.Target("host-opencl"))
    print(f"{hl.install_dir()}/include")


main(sys.argv[1])

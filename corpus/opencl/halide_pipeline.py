"""Compiles a one-line pipeline for the given target into the current folder, and prints where the headers are."""

import sys

import halide as hl


def main(target: str) -> None:
    x, outer, inner = hl.Var("x"), hl.Var("outer"), hl.Var("inner")
    doubled = hl.Func("doubled")
    doubled[x] = x * 2
    doubled.gpu_tile(x, outer, inner, 8)
    doubled.compile_to_static_library("doubled", [], "doubled", hl.Target(target))
    print(f"{hl.install_dir()}/include")


main(sys.argv[1])

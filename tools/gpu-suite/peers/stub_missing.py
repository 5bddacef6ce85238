#!/usr/bin/env python3
"""Relink libggml-cuda.so with aborting stubs for the kernel template instances left out."""

import argparse
import os
import re
import subprocess
from pathlib import Path

LIBRARY = "bin/libggml-cuda.so"
INSTANCE = re.compile(r"_Z\d+(mul_mat_q_case|mul_mat_f_cuda|ggml_cuda_flash_attn_ext_\w+?_case)I")


def stub(name: str) -> str:
    message = f'"kernel left out of this bundle: {name}\\n"'
    return f"void {name}(void) {{ fputs({message}, stderr); abort(); }}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir")
    os.chdir(parser.parse_args().build_dir)

    link = subprocess.check_output(["ninja", "-t", "commands", "-s", LIBRARY], text=True).strip()
    subprocess.check_call(link, shell=True)
    undefined = subprocess.check_output(["nm", "-Duj", LIBRARY], text=True).split()
    stubs = [stub(name) for name in undefined if INSTANCE.match(name)]
    Path("stubs.c").write_text("#include <stdio.h>\n#include <stdlib.h>\n" + "".join(stubs))
    subprocess.check_call(["gcc", "-fPIC", "-c", "stubs.c"])
    relink = link.replace(" -o bin/", " stubs.o -Wl,--no-undefined -o bin/")
    subprocess.check_call(relink, shell=True)
    print(len(stubs), "stubs")


if __name__ == "__main__":
    main()

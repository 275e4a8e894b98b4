"""Builds the CPU core, and the Ascend library where CANN is found."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

_CPU = Path("csrc/cpu")


class BuildLibraries(build_ext):
    def build_extension(self, ext: Extension) -> None:
        """Compiles the instruction sets side by side, which setuptools does only for extensions."""
        compile_in_turn = self.compiler.compile

        def compile_at_once(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor() as pool:
                built = pool.map(lambda source: compile_in_turn([source], **options), sources)
                return [path for paths in built for path in paths]

        self.compiler.compile = compile_at_once
        generated = runpy.run_path("build_support/cpu.py")["write_header"](Path(self.build_temp))
        ext.include_dirs += [str(_CPU), str(generated)]
        super().build_extension(ext)

    def run(self) -> None:
        super().run()
        in_source = self.inplace or self.editable_mode
        package = Path("." if in_source else self.build_lib).resolve() / "torch_layoutops"
        # Unlike the CPU core, this is not optional: on a CANN host a failure stops the install.
        ascend = runpy.run_path("build_support/ascend.py")
        ascend["build_libraries"](package, Path(self.build_temp).resolve() / "ascend")


setup(
    ext_modules=[
        Extension(
            "torch_layoutops._backends.cpu.kernels",
            sources=sorted(map(str, _CPU.rglob("*.cpp"))),
            depends=[
                *sorted(map(str, _CPU.rglob("*.h"))),
                "torch_layoutops/_backends/cpu/program.py",
            ],
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            # -O3 only clones the kernels, which are unrolled and vectorised as written.
            extra_compile_args=[
                "-std=c++17",
                "-O2",
                "-g0",
                "-fvisibility=hidden",
                "-Wall",
                "-Wextra",
            ],
            py_limited_api=True,
            optional=True,  # with no compiler, the first call warns and takes the portable path
        )
    ],
    cmdclass={"build_ext": BuildLibraries},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)

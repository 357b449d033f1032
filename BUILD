# Python packages come from the interpreter on PATH. scripts/checks/bazel_test.sh sets one up and runs the tests.

py_library(
    name = "tfq_policies",
    srcs = glob(["tfq_policies/**/*.py"]),
    data = glob([
        "tfq_policies/**/*.pyi",
        "tfq_policies/**/*.toml",
        "tfq_policies/py.typed",
    ]),
    imports = ["."],
    visibility = ["//visibility:public"],
)

py_library(
    name = "test_support",
    testonly = True,
    srcs = glob([
        "scripts/**/*.py",
        "tests/**/*.py",
    ]),
    data = glob(
        [
            "README.md",
            "docs/**",
            "examples/**",
            "pyproject.toml",
            "scripts/**",
            "setup.cfg",
            "tests/**",
        ],
        exclude = ["**/__pycache__/**"],
    ),
    deps = [":tfq_policies"],
)

# tests/core/test_masking.py is //:core_test_masking.
[
    py_test(
        name = path[len("tests/"):-len(".py")].replace("/", "_"),
        size = "large",
        srcs = ["tests/bazel_main.py"],
        args = [path],
        legacy_create_init = False,
        main = "tests/bazel_main.py",
        deps = [":test_support"],
    )
    for path in glob(["tests/**/test_*.py"])
]

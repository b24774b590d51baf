"""The checks in tests/tools can fail, and say why."""
import subprocess
import sys

import pytest

from harness import REPOSITORY, need

TOOLS = REPOSITORY / "tests/tools"


def check_includes(root, includes):
    for name, header in includes.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f'#include "{header}"\n')
    return subprocess.run([sys.executable, TOOLS / "include_cycles.py", *includes], cwd=root,
                          capture_output=True, text=True)


@pytest.mark.parametrize("includes", [
    {"f/a/x.c": "f/b/y.h", "f/b/z.c": "f/a/x.h"},
    {"f/a/x.c": "f/b/y.h", "f/b/y.c": "f/c/z.h", "f/c/z.h": "f/a/w.h"},
    {"f/a/x.c": "f/loose.h", "f/loose.c": "f/b/y.h", "f/b/y.c": "f/a/x.h"},
    {"f/g/a/x.c": "f/g/b/deep/y.h", "f/g/b/z.c": "f/g/a/x.h"},
], ids=["direct", "of three", "through a loose file", "further down"])
def test_an_include_cycle_is_found_and_shown(tmp_path, includes):
    done = check_includes(tmp_path, includes)
    assert done.returncode == 1 and "b/ include each other" in done.stdout
    assert all(f"{name} includes {header}" in done.stdout for name, header in includes.items())


def test_includes_that_go_one_way_pass(tmp_path):
    done = check_includes(tmp_path, {"f/main.c": "f/a/x.h", "f/a/x.c": "f/b/y.h",
                                     "f/b/y.c": "f/types.h", "f/a/x.h": "f/a/w.h",
                                     "g/b/y.c": "f/a/x.h"})
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_skipped_c_and_python_tests_are_both_reported(tmp_path):
    (tmp_path / "skips.c").write_text("""
        #include "unit.h"
        static void runs(void **state) {}
        static void needs_data(void **state) { skip(); }
        int main(void) {
            const struct CMUnitTest tests[] = {cmocka_unit_test(runs),
                                               cmocka_unit_test(needs_data)};
            return cmocka_run_group_tests(tests, NULL, NULL);
        }""")
    subprocess.run([need("gcc"), f"-I{REPOSITORY}", f"-I{REPOSITORY}/tests/unit", "-D_GNU_SOURCE",
                    "-o", "skips", "skips.c", "-lcmocka"], cwd=tmp_path, check=True)
    (tmp_path / "test_skips.py").write_text("import pytest\ndef test(): pytest.skip('needs root')")
    (tmp_path / "CTestTestfile.cmake").write_text(
        f"add_test(in_c {tmp_path}/skips)\nadd_test(in_python {sys.executable} -m pytest -ra)\n")
    subprocess.run([need("ctest")], cwd=tmp_path, check=True)
    log = tmp_path / "Testing/Temporary/LastTest.log"
    report = subprocess.check_output(["awk", "-f", TOOLS / "skipped.awk", log], text=True)
    assert sorted(report.splitlines()) == ["   1 skipped: in_c: needs_data",
                                           "   1 skipped: needs root"]

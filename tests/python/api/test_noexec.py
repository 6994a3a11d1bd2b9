"""TMPDIR on a file system that is mounted noexec."""

import subprocess
import sys

import pytest

from support import TESTS

SCRIPT = """if True:
    import gc, os, pickle, tempfile, numpy as np, tensmith
    from support.models import Graph

    directory = tempfile.gettempdir()
    assert os.statvfs(directory).f_flag & os.ST_NOEXEC
    x = np.ones((1, 4), np.float32)
    models = []
    for scale in (1.0, 2.0):
        g = Graph()
        weights = g.Mul(g.Abs(np.ones((4, 4), np.float32)), scale)  # For constant folding.
        model = tensmith.compile(g.model(g.MatMul(g.input([1, 4]), weights)))
        models += [model, pickle.loads(pickle.dumps(model))]
        for name in ("model.so", "model.tar"):
            model.save(f"{directory}/{name}")
            models.append(tensmith.load(f"{directory}/{name}"))
    assert [model(x)[0, 0] for model in models] == [4] * 4 + [8] * 4
    del model, models
    gc.collect()
    assert "memfd" not in open("/proc/self/maps").read()

    source = '''
        static int count(void* context, const TensmithValue* arguments, int32_t size,
                         TensmithValue* result) {
          static int calls;
          *result = (TensmithValue){.type = kTensmithInt, .integer = ++calls};
          return 0;
        }
        TENSMITH_EXPORT_PACKED(count, count, "() -> int", 0)'''
    for expected in (1, 2):
        module = tensmith.ffi.load_inline(source, language="c", cache_dir=directory)
        assert module.count() == expected
"""


def run_with_noexec_tmpdir(directory, *command):
    mount = 'mount -t tmpfs -o noexec none "$0" && TMPDIR="$0" exec "$@"'
    return subprocess.run(
        ["unshare", "-rm", "sh", "-c", mount, directory, *command],
        cwd=TESTS,
        capture_output=True,
        text=True,
    )


def test_compile_and_load_with_noexec_tmpdir(tmp_path):
    if run_with_noexec_tmpdir(tmp_path, "true").returncode != 0:
        pytest.skip("needs user namespaces")
    result = run_with_noexec_tmpdir(tmp_path, sys.executable, "-c", SCRIPT)
    assert result.returncode == 0, result.stderr

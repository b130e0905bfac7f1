"""The benchmark's report compares like with like."""

import subprocess
import sys
from pathlib import Path

ROWS = """\
device,cell,shape,mode,implementation,dtype,T,N,C,H,ms,peak_mb
card,lstm,short,train,haste,float32,25,5,128,256,2.0,
card,lstm,short,train,cudnn,float32,25,5,128,256,6.0,
card,lstm,short,train,cudnn,float16,25,5,128,256,3.0,
card,lstm,short,train,flax,float32,25,5,128,16,1.0,
"""


def test_peers_have_our_precision_and_sizes(tmp_path):
    (tmp_path / "rows.csv").write_text(ROWS)
    report = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.report", tmp_path / "rows.csv"],
        cwd=Path(__file__).parent.parent,
        text=True,
    )
    assert "| `short` (25, 5, 128, 256) | 2 (3.00x) |" in report

import json

import pytest
from helpers import run_command

TRAIN = "train rotated-mnist-5k --out run "


@pytest.mark.parametrize(
    "line, message",
    [
        (
            "train cifar --out run",
            "neither a file, a folder nor a data set. Choose from: rotated-mnist-5k",
        ),
        ("train no/such/folder --out run", "'no/such/folder' is neither a file"),
        ("train . --out run", "no images laid out as domain/class/image"),
        ("train pacs --out run", "dglib download pacs"),
        (TRAIN + "--algorithm domll", "Unknown algorithm 'domll'. Choose from: erm, doml"),
        (TRAIN + "--target 50", "Unknown domain '50'. Choose from: 0, 15"),
        (TRAIN + "--preset big", "Unknown preset 'big'. Choose from: smoke"),
        (TRAIN + "--set rate=1", "Unknown config key for erm: 'rate'. Choose from: lr"),
        (TRAIN + "--set lr", "Expected KEY=VALUE"),
        (TRAIN + "--set lr=fast", "lr must be a number, not 'fast'"),
        (TRAIN + "--set lr=nan", "lr must be at least 0 and finite"),
        (TRAIN + "--set seed=1", "seed is no config key"),
        (TRAIN + "--steps 0", "steps must be at least 1"),
        (TRAIN + "--seed -1", "seed must be"),
        (TRAIN + "--set device=tpu", "Unknown device 'tpu'"),
        (TRAIN + "--set device=cuda:99", "no device 'cuda:99'"),
        (TRAIN + "--set backbone=resnet5", "Unknown backbone 'resnet5'"),
        (TRAIN + "--set backbone=resnet50.none", "Unknown weights 'resnet50.none'"),
        (TRAIN + "--set freeze=true", "freeze=true needs a timm backbone"),
        (TRAIN + "--angles 0,x", "angles must be"),
        (TRAIN + "--angles 0,30 --target 30 --algorithm doml", "doml needs at least 2 source"),
        (TRAIN + "--algorithm doml --set meta_sources=2,9", "sizes from 1 to 5"),
        (TRAIN + "--set lr=1e30", "loss is NaN at step"),
        ("sweep rotated-mnist-5k --algorithms erm --set beta=1 --out s", "Unknown config key"),
        ("sweep rotated-mnist-5k --algorithms erm --trials 0 --out s", "trials must be"),
        ("report nowhere", "holds no sweep"),
        (
            "claims --only 12 --out r",
            "Unknown claim, plan or experiment of the laptop preset: '12'",
        ),
        ("claims --only 2 --out r", "dglib download domainnet"),
        ("download cifar", "Unknown download 'cifar'"),
    ],
)
def test_a_mistake_gives_one_clear_line(dglib_command, line, message):
    error, printed = dglib_command(line)
    assert message in error and "\n" not in error and not printed


def test_train_prints_the_result_and_saves_the_run(tmp_path):
    line = "train rotated-mnist-5k --algorithm DOML --target 45 --steps 3 --seed 2 --set beta=1e-1"
    done = run_command(*line.split(), "--set", "meta_sources=2,4", "--out", tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert done.returncode == 0 and f"target 45 {result['target_accuracy']:.1%}" in done.stdout
    assert (result["seed"], result["config"]["beta"]) == (2, 0.1)
    assert result["config"]["meta_sources"] == [2, 4] and len(done.stdout.splitlines()) == 1


def test_a_mistake_exits_with_no_traceback(tmp_path):
    done = run_command("report", tmp_path)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1


def test_sweep_then_report(dglib_command, tmp_path):
    line = "sweep rotated-mnist-5k --algorithms erm,mldg --targets 0,75 --preset smoke --out s"
    assert "12 runs, of which 0" in dglib_command(line + " --dry-run")[1]
    assert not (tmp_path / "s").exists()
    code, table = dglib_command(line)
    assert code == 0 and table.strip() == dglib_command("report s")[1].replace("\\", "").strip()
    assert "ORACLE" in dglib_command("report s --selection oracle --format csv")[1]
    assert "Plotly.newPlot" in dglib_command("report s --format html")[1]
    assert "--leave-one-out" in dglib_command("report s --selection leave-one-domain-out")[0]
    assert "Unknown format 'pdf'" in dglib_command("report s --format pdf")[0]

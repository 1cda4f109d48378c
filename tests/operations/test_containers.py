"""A container's limits, as both versions of Linux's control groups spell them."""

import psutil
import pytest

from fitserve.processes import count_cores
from fitserve.settings import Settings

GIB = 1024**3


def limits_under(files, folder, monkeypatch):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    monkeypatch.setattr("fitserve.settings.CGROUP", folder)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    return Settings(fit_memory_bytes=None).most_fit_bytes, count_cores()


def first(memory, quota):
    cpu = {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": 100_000}
    return cpu | {"memory/memory.limit_in_bytes": memory}


def second(memory, quota):
    return {"memory.max": memory, "cpu.max": f"{quota} 100000"}


@pytest.mark.parametrize("spell", [first, second])
def test_a_fit_keeps_within_its_container(spell, tmp_path, monkeypatch):
    assert limits_under(spell(GIB, 250_000), tmp_path, monkeypatch) == (GIB // 2, 3)


@pytest.mark.parametrize("files", [{}, first(2**63 - 4096, -1), second("max", "max")])
def test_with_no_limit_the_machine_counts(files, tmp_path, monkeypatch):
    assert limits_under(files, tmp_path, monkeypatch) == (psutil.virtual_memory().total // 2, 64)

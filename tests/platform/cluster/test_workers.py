import ipaddress
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
import ray
from ray.autoscaler.v2.sdk import get_cluster_status

from tests.platform.cluster.site import wait_for
from urbanloc.errors import SetupError, UnavailableError, WorkerError
from urbanloc.jobs import outage
from urbanloc.platform.cluster import dispatch, placement
from urbanloc.platform.cluster import pool as workers
from urbanloc.platform.cluster.placement import Slots
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.storage import history
from urbanloc.vision import threads


def test_a_crash_or_an_error_costs_only_its_own_item(stores, tmp_path):
    def work(_, item):
        if item == "always" or (item == "once" and not (tmp_path / item).exists()):
            (tmp_path / item).touch()
            os._exit(1)
        return 1 / 0 if item == "raises" else item.upper()

    with WorkerPool(stores, None) as pool:
        outcomes = dict(pool.map(work, ["a", "once", "always", "raises", "b"], 5))
    assert isinstance(outcomes.pop("always"), WorkerError)
    assert isinstance(outcomes.pop("raises"), ZeroDivisionError)
    assert outcomes == {"a": "A", "once": "ONCE", "b": "B"}


def test_a_lone_item_gets_every_core_and_many_get_one_each(stores):
    with WorkerPool(stores, None) as pool:
        ((_, alone),) = pool.map(lambda *_: threads.count(), [0], 1)
        together = {count for _, count in pool.map(lambda *_: threads.count(), range(500), 500)}
        assert (alone, together) == (len(pool._dispatcher.slots.usable), {1})


def test_threads_share_the_workers_and_none_waits_for_another_to_end(stores):
    def endless(began):
        for _ in pool.map(lambda *_: time.sleep(0.01), count(), 10**6):
            began.set()

    def doubled(items):
        return (value for _, value in pool.map(lambda _, item: 2 * item, items, 20))

    with ThreadPoolExecutor() as callers:
        with WorkerPool(stores, None) as pool:
            paused = pool.map(lambda *_: None, count(), 10**6)
            next(paused)
            background = callers.submit(endless, began := threading.Event())
            assert began.wait(60)
            nested = [callers.submit(lambda: sorted(doubled(doubled(range(20))))) for _ in range(3)]
            assert [each.result(60) for each in nested] == [list(range(0, 80, 4))] * 3
        with pytest.raises(SetupError, match="stopped"):
            background.result(60)


def test_brief_work_moves_to_workers_only_once_that_would_pay(stores, monkeypatch):
    def where(_, item):
        return os.getpid()

    with WorkerPool(stores, 2) as pool:
        assert set(dict(pool.map(where, range(9), 9, is_brief=True)).values()) == {os.getpid()}
        monkeypatch.setattr(workers, "WORKERS_START_SECONDS", -1)
        outcomes = sorted(pool.map(where, range(9), 9, is_brief=True))
    assert [(item, pid == os.getpid()) for item, pid in outcomes] == [(item, item < 2) for item in range(9)]


def test_brief_work_in_threads_runs_at_once_here_and_shares_no_connection(stores):
    meeting = threading.Barrier(2, timeout=60)

    def where(own, item):
        backend = own.db.connection.info.backend_pid
        meeting.wait()
        return os.getpid(), backend, 1 / item

    with WorkerPool(stores, 2) as pool:
        outcomes = dict(pool.map(where, range(4), 4, is_brief=True, in_threads=True))
    assert isinstance(outcomes.pop(0), ZeroDivisionError)
    processes, backends, _ = zip(*outcomes.values(), strict=True)
    assert set(processes) == {os.getpid()}
    assert len({*backends, stores.db.connection.info.backend_pid}) == 4


def test_urgent_work_runs_while_other_work_holds_every_cpu_and_ahead_of_it(stores):
    with WorkerPool(stores, None) as busy, WorkerPool(stores, None, urgent=True) as urgent:
        niceness = {value for _, value in busy.map(lambda *_: os.nice(0), range(500), 500)}
        assert (niceness, dict(urgent.map(lambda *_: os.nice(0), [0], 1))) == ({19}, {0: os.nice(0)})


def test_work_waits_for_a_store_that_is_away_but_not_for_ever(stores, tmp_path, monkeypatch):
    def work(_, item):
        if item == "gone" or not (tmp_path / item).exists():
            (tmp_path / item).touch()
            raise UnavailableError("The store is away.")
        return "done"

    with WorkerPool(stores, None) as pool:
        assert dict(pool.map(work, ["back"], 1)) == {"back": "done"}
        monkeypatch.setattr(outage, "PATIENCE_SECONDS", 0)
        with pytest.raises(SetupError, match=r"The store is away\. Gave up"):
            list(pool.map(work, ["gone"], 1))


def test_a_long_gpu_stage_shows_an_autoscaler_its_need_until_it_ends(stores, monkeypatch):
    def wanted_gpus():
        demands = get_cluster_status(ray.get_runtime_context().gcs_address).resource_demands.ray_task_actor_demand
        return sum(each.count * each.bundle.get("GPU", 0) for demand in demands for each in demand.bundles_by_count)

    monkeypatch.setattr(dispatch, "GROW_AFTER_SECONDS", 0)
    with WorkerPool(stores, None) as pool:
        outcomes = pool.map(lambda *_: None, range(1000), 1000, gpu=True)
        next(outcomes)
        wait_for(wanted_gpus, "a demand", 60)
        outcomes.close()
        wait_for(lambda: not wanted_gpus(), "its end", 60)


def test_a_remote_cluster_is_refused_with_the_embedded_database(new_region, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    with pytest.raises(SetupError, match="URBANLOC_DATABASE_URL"):
        new_region(crs="EPSG:25832").build()


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_ray_listens_on_and_contacts_only_loopback(tmp_path):
    script = (
        "import threading, time\n"
        "from urbanloc.platform.cluster import launcher\n"
        "from urbanloc.platform.cluster.pool import WorkerPool\n"
        "from urbanloc.storage.stores import Stores\n"
        "(starter := threading.Thread(target=launcher.start_ray, args=[1])).start()\n"  # Ray must outlive it.
        "starter.join()\n"
        "with WorkerPool(Stores('', ''), 1) as pool:\n"
        "    print(dict(pool.map(lambda _, seconds: time.sleep(seconds), [2], 1)))"
    )
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    command = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        calls,
        "-o",
        tmp_path / "calls",
        sys.executable,
        "-c",
        script,
    ]
    assert subprocess.check_output(command, text=True) == "{2: None}\n"
    trace = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses), addresses
    assert "htons(53)" not in trace


def test_a_killed_process_leaves_no_folder_of_rays():
    script = (
        "import os\nfrom urbanloc.platform.cluster import launcher\nprint(launcher._private_folder())\n"
        "os.kill(os.getpid(), 9)"
    )
    folder = subprocess.run([sys.executable, "-uc", script], capture_output=True, text=True).stdout.strip()
    assert folder.startswith("/tmp/urbanloc-ray-")
    wait_for(lambda: not Path(folder).exists(), "its removal", 60)


def test_gpu_work_goes_to_the_workers_of_nodes_with_gpus_and_is_divided_between_those(stores, monkeypatch):
    resources = {"head": {}, "plain": {"CPU": 8}, "gpus": {"CPU": 16, "GPU": 2}, "dead": {"CPU": 4, "GPU": 4}}
    nodes = [
        {"NodeID": name, "NodeManagerHostname": name, "Resources": has, "Alive": name != "dead", "Labels": {}}
        for name, has in resources.items()
    ]
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    monkeypatch.setattr(placement, "_reserved_gpus", list)
    slots = Slots(stores, None, urgent=False)
    slots.refresh()
    chosen = slots.choose(100, gpu=True)
    assert [(slot.host, slots.gpu_for(slot)) for slot in chosen] == [("gpus", 0), ("gpus", 1)] * 8
    assert len(slots.choose(100, gpu=False)) == 24


def test_workers_take_turns_with_a_connection_and_a_dead_one_gives_its_turn_back(stores, tmp_path, monkeypatch):
    def work(stores, item):
        with history.recording(stores.db, 7):
            if item == 3 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            (tmp_path / "connected").touch(exist_ok=False)
            time.sleep(0.02)
            checkpoint = stores.db.row("history.recording").checkpoint
            (tmp_path / "connected").unlink()
        wait_for(lambda: stores.db._connection.closed, "the connection to close", 30)
        return str(checkpoint)

    monkeypatch.setattr(placement, "MAX_CONNECTED_WORKERS", 1)
    with WorkerPool(stores, None) as pool:
        assert [outcome for _, outcome in pool.map(work, range(12), 12)] == ["7"] * 12

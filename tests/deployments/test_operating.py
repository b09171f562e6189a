"""`ope backfill` and `ope history`, and a work pool, against a server that is configured."""

import json
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files

import psutil
import pytest
from prefect.settings import temporary_settings

from ope_lib import Result
from ope_lib.deployments.cli import main
from ope_lib.tasks.announcing import send_again
from tests.nights import night, run, trend, write_night, write_study
from tests.serving import OPE, Api, ope, slack_hook, until, without_websockets


@pytest.fixture
def shop(tmp_path):
    for day in range(3):
        write_night(tmp_path, night(day))
    return write_study(tmp_path, id="id")


def backfill(served, env, end="2026-03-04", **options):
    return ope("backfill", served.path, "--start", "2026-03-01", "--end", end, env=env, **options)


def test_two_backfills_at_once_count_each_window_once(shop, tmp_path, prefect_server, capsys):
    write_night(tmp_path, night(4).assign(reward="?"))
    with ThreadPoolExecutor() as pool:
        ends = ["2026-03-04", "2026-03-06"]
        short, long = pool.map(lambda end: backfill(shop, prefect_server.env, end), ends)
    assert (short.returncode, long.returncode) == (0, 3)
    assert long.stderr.splitlines()[-2:] == ["2026-03-04: empty", "2026-03-05: failed the gate"]
    assert long.stdout.splitlines()[2].startswith("b on reward: better over 3 windows")
    assert main(["history", str(shop.path), "--json"]) == 0
    (series,) = json.loads(capsys.readouterr().out)["series"]
    assert [point["rows"] for point in series["points"]] == [600] * 3
    assert len(list(shop.store.root.rglob("result.json"))) == 8


def test_a_disk_that_refuses_the_report_loses_no_result(shop, prefect_server):
    run(shop, 0)
    before = trend(shop)

    def allow_only_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000))

    full = backfill(shop, prefect_server.env, preexec_fn=allow_only_small_files)
    assert full.returncode == 2 and "Make room" in full.stderr and "Traceback" not in full.stderr
    after = trend(shop)
    assert (after.runs, after.series) == (before.runs, before.series)
    assert after.waiting and not list(shop.store.root.rglob("*.tmp"))
    assert all(Result.load(path) for path in shop.store.root.rglob("result.json"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--start", "March"], "Option 'start' cannot be"),
        (["--start", "2026-03-02", "--end", "2026-03-01"], "is empty"),
        (["--start", "1926-03-02"], "more than 10,000 windows"),
        (["--start", "2926-03-02"], "complete yet"),
    ],
)
def test_a_slip_in_the_range_is_named(shop, capsys, words, message):
    assert main(["backfill", str(shop.path), *words]) == 2
    assert message in capsys.readouterr().err


def test_serving_again_on_a_configured_server_follows_the_file(tmp_path, prefect_server):
    api = Api(prefect_server.api_url, prefect_server.password)
    for schedule, count in [("0 3 1 1 *", 1), (None, 0)]:
        served = write_study(tmp_path, "yearly", schedule=schedule, timezone="Asia/Tokyo")
        command = [*OPE, "serve", str(served.path)]
        with subprocess.Popen(command, env=prefect_server.env, stdout=subprocess.PIPE) as process:
            try:
                assert prefect_server.ui_url.encode() in process.stdout.readline()
                process.terminate()
                process.wait(60)
            finally:
                process.kill()
        schedules = api.deployment("yearly-gate")["schedules"]
        assert [each["schedule"]["timezone"] for each in schedules] == ["Asia/Tokyo"] * count
        assert process.returncode == 0
    names = [automation["name"] for automation in api.post("/automations/filter")]
    assert names.count("Evaluate yearly when its gate passes") == 1


def test_a_worker_with_no_websockets_and_a_revoked_hook_loses_nothing(
    shop, tmp_path, prefect_server
):
    banners = write_study(tmp_path, "banners", notify="slack-webhook/pool")
    shutil.copy(files("ope_lib.deployments") / "prefect.yaml", tmp_path)
    prefect = [sys.executable, "-m", "prefect"]
    api = Api(prefect_server.api_url, prefect_server.password)
    start = [*prefect, "worker", "start", "--pool", "ope", "--type", "process"]
    with without_websockets(prefect_server.ui_url) as port, slack_hook(api, "pool") as hook:
        hook.revoked = True
        env = prefect_server.env | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
        gateway = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
        worker = psutil.Popen(start, env=env | gateway, cwd=tmp_path)
        try:
            until(lambda: api.post("/work_pools/filter"))
            env |= {"OPE_STUDIES": str(banners.path)}
            deploy = [*prefect, "--no-prompt", "deploy", "--all"]
            subprocess.run(deploy, env=env, cwd=tmp_path, check=True)
            gated = api.start("banners-gate", start="2026-03-02T00:00:00Z")
            assert api.ended(gated)["type"] == "COMPLETED", api.logs(gated)
            evaluated = until(lambda: api.runs("banners"))[0]["id"]
            assert api.ended(evaluated)["name"] == "AlertUnsent"
        finally:
            for process in [*worker.children(recursive=True), worker]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        assert [point.label for point in trend(banners).series[0].points] == ["2026-03-02"]
        assert trend(banners).unsent == ["banners: a verdict changed"]
        (failure,) = until(lambda: api.events("banners", "ope.notification.failed"))
        assert failure["block"] == "slack-webhook/pool"
        hook.revoked = False
        with temporary_settings(
            {n: env[n] for n in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")}
        ):
            send_again(banners)
            send_again(banners)
    assert [message["title"] for message in hook.received] == ["banners: a verdict changed"]
    assert trend(banners).unsent == [] and len(api.events("banners", "ope.verdict.changed")) == 1

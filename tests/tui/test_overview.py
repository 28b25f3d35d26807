import pytest

from gpumon.monitor import Monitor
from gpumon.records import Gpu, Machine, Memory, Metrics, Process, Processes, Sensors
from gpumon.run.census import Census, Job, Program
from gpumon.tui.overview_app import OverviewApp
from gpumon.units import GIB
from tests.tui.driving import Feed, using


def program(pid, summary, held=None, user="mia", **more):
    return Program(pid, "name", held or {}, f"/opt/{summary}", summary, user, 3 * 86400, **more)


WORKERS = tuple(program(42 + rank, f"VLLM::Worker_TP{rank}", {rank: 70 * GIB}) for rank in range(2))
JOBS = (
    Job(
        program(41, "vllm serve --port 8000 --model acme/big -tp 2", container="chat"),
        WORKERS,
        "vllm",
        "acme/big",
        8000,
        Metrics(0, 0.64, 12, 3),
    ),
    Job(program(51, "train.py --seed 3 [bold]\x1b[2J", {2: 30 * GIB}, "raj"), idle=2 * 3600 + 5),
    Job(program(61, "sglang::scheduler", {3: 60 * GIB}), engine="sglang", orphaned=True),
    Job(program(71, "sglang serve", {4: 20 * GIB}), engine="sglang", model="acme/small"),
)


def overview(size, gpus=8, jobs=JOBS):
    census = Census("node-7", jobs)
    used = tuple(sum(job.size_on(index) for job in jobs) for index in range(gpus))
    rows = [
        Process(p.pid, gpu, "", "other", held) for job in jobs for p in job.programs for gpu, held in p.held.items()
    ]
    records = [
        Machine(0, tuple(Gpu(index, "NVIDIA H100", total=80 * GIB, power_limit=700) for index in range(gpus))),
        Memory(1, used),
        Sensors(1, (97, *[0] * (gpus - 1)), (612, *[70] * (gpus - 1)), (71, *[33] * (gpus - 1))),
        Processes(1, tuple(rows)),
    ]
    return using(OverviewApp(Monitor(Feed(records)), lambda: census), size)


@pytest.mark.parametrize("size", [(80, 24), (160, 45)])
async def test_it_says_who_has_each_gpu_and_whether_it_is_busy(size):
    async with overview(size) as user:
        first, _, third, *_, last = user.panel("gpus")[1:]
        assert all(text in first for text in ("70.0/80", "97%", "612", "71°C", "big"))
        assert "! train.py" in third and "free" in last
        for text in (
            "41 0-1 140.0",
            "mia 3d chat vLLM acme/big",
            "port 8000 · cache 64% · 12 running · 3 waiting",
            "raj 3d train.py --seed 3 [bold]",
            "Has held 30.00 GiB idle for 2 h or more",
            "Its engine has gone. To free 60.00 GiB: kill 61",
        ):
            assert text in user.prose


async def test_a_wide_screen_has_the_engines_flags_and_workers():
    async with overview((160, 45)) as user:
        assert "vLLM acme/big --port 8000 -tp 2 port 8000" in user.prose and "└ VLLM::Worker_TP1" in user.text


async def test_workers_are_folded_where_rows_are_short_and_p_shows_them():
    async with overview((80, 21)) as user:
        assert "Worker_TP1" not in user.text and "p 2 workers" in user.text
        await user.press("p")
        assert "└ VLLM::Worker_TP1" in user.text and "/opt/train.py" in user.text


async def test_enter_attaches_only_to_an_engine_and_the_choice_stays_in_view():
    async with overview((80, 18)) as user:
        await user.press("down", "enter", "down", "enter")
        assert user.app.return_value is None and "enter attach" not in user.text
        await user.press("down")
        assert "acme/small" in "".join(user.panel("processes")) and user.app.state.gpu.index == 4
        await user.press("enter")
        assert await user.has_left() == 71


async def test_a_click_chooses_a_gpu_or_a_job():
    async with overview((160, 45)) as user:
        await user.pilot.click("#gpus", offset=(100, 3))
        assert user.app.state.gpu.index == 2
        row = next(y for y, text in enumerate(user.panel("processes")) if "acme/small" in text)
        await user.pilot.click("#processes", offset=(10, row))
        assert user.app.state.gpu.index == 4


@pytest.mark.parametrize(("size", "gpus", "jobs"), [((80, 24), 32, JOBS), ((30, 10), 8, JOBS), ((61, 24), 1, ())])
async def test_any_machine_fits_any_terminal(size, gpus, jobs):
    async with overview(size, gpus, jobs) as user:
        await user.press("down", "g", "p", "end", "escape")
        assert "Processes" in user.text and user.panel("gpus")

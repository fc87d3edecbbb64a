"""Plans whole programs from a seed. `generated/stage.cpp` acts a plan out.

A plan varies all that can happen around an exit. It has no bug that would show if the driver lived
to the end, other than stale handles and statics that are used after their end, as real programs have.
"""

import random
import sys
from dataclasses import dataclass
from typing import Any, TypeVar

from program import HERE, Program

PARTS = ["main", "before", "after", "plugin"]
SLOTS = ["global", "early", "lazy", "late", "local", "elf"]
# A busy machine, or a card that parallel runs share, needs this long. A stall shows as a delay long before.
LIMIT_SECONDS = 30
T = TypeVar("T")


@dataclass(frozen=True)
class Stage:
    """One build of the stage, on one driver."""

    driver: str
    build: str
    turns_per_ms: int = 2_000_000

    @property
    def is_cuda(self) -> bool:
        return not self.build.startswith("opencl")

    @property
    def is_card(self) -> bool:
        return self.driver in ("cuda", "nvidia-opencl")


STAGES = {
    **{name: Stage(name, "opencl") for name in ("pocl", "pocl7", "intel2026")},
    # Its loops end after 65,535 turns.
    "rusticl": Stage("rusticl", "opencl", 20),
    # It runs a kernel inside the call that flushes it.
    "oclgrind": Stage("oclgrind", "opencl", 1),
    "standin": Stage("standin", "cuda"),
    "nvidia-opencl": Stage("nvidia-opencl", "opencl", 100_000),
    "cuda": Stage("cuda", "cuda", 100_000),
    "runtime": Stage("cuda", "runtime", 100_000),
    "shared-runtime": Stage("cuda", "runtime -cudart shared", 100_000),
}


class Planner:
    def __init__(self, seed: int, stage: Stage) -> None:
        self.random = random.Random(seed)
        self.stage = stage
        self.is_python = self.chance(0.2)
        self.ending = "return" if self.is_python else self.plan_ending()
        # A thread that exits from inside the driver cannot use it, nor wait for others that do.
        self.is_inside_driver = "callback" in self.ending or "waiting" in self.ending
        # Oclgrind needs its thread-locals, and those that it made before `protect()` are out of reach.
        late = "first" if stage.driver == "oclgrind" else "late"
        self.settings = {
            "ending": self.ending,
            "status": self.pick("0", "0", "3"),
            "protect": self.pick("first", late) + self.pick("", ",thread"),
            "plugin": self.pick("first", "late", "never"),
            "streams": self.pick("synced", "unsynced"),
            "kernel": self.pick("warm", "warm", "cold"),
            "child": self.pick("none", "none", "none", "fork", "shell"),
            "long": str(2000 * stage.turns_per_ms),
        }
        self.workers = [self.plan_worker() for _ in range(self.count_workers())]
        self.milliseconds = self.pick(0, 0, 1, 50, 2000)
        if self.milliseconds:
            self.settings["turns"] = str(self.milliseconds * stage.turns_per_ms)
            self.settings["callback"] = self.pick("", "plain", "table")
        self.slots = self.plan_slots()
        # A callback that has crashed holds up the device, and with it whoever needs that.
        if self.settings.get("callback") == "table" and (
            self.workers or self.uses("step", "allocate", "build", "release")
        ):
            self.settings["callback"] = "plain"
        if not (self.workers or self.milliseconds or self.uses("step", "allocate", "build", "stale")):
            is_plain = self.ending in ("return", "main")
            self.settings["device"] = "closed" if is_plain and self.chance(0.5) else "open"

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def uses(self, *actions: str) -> bool:
        return any(action in plan for plan in self.slots.values() for action in actions)

    def plan_ending(self) -> str:
        endings = ["main", "main,errx", "thread", "thread,errx", "threads", "signal", "signal,waiting", "quick"]
        return self.pick(*["return"] * 6, *endings, "callback")

    def count_workers(self) -> int:
        count = self.pick(0, 0, 1, 1, 2, 3)
        # Oclgrind allows one thread at a time.
        return 0 if self.stage.driver == "oclgrind" else count

    def plan_worker(self) -> list[str]:
        fates = ["daemon"] * 3 * self.is_python + ["abandoned"] * 2 + ["joined", "polled"] * (not self.is_inside_driver)
        fate = self.pick(*fates)
        plan = [fate, self.pick("step", "step", "allocate", "idle", "build"), self.pick("strict", "stops", "ignores")]
        if not self.is_inside_driver:
            # A compiler opens files, and from glibc 2.37 on that deadlocks with `exit` under a stream's lock.
            plan.append(self.pick("free", "free", "mutex", "mutex" if "build" in plan else "stdio"))
        return plan + ["table"] * (fate == "abandoned" and self.chance(0.3))

    def plan_slots(self) -> dict[str, list[str]]:
        plugin = self.settings["plugin"]
        names = [f"{part}.{slot}" for part in PARTS for slot in SLOTS if part != "plugin" or plugin != "never"]
        if plugin == "late":
            names.remove("plugin.early")
        # With several callers of `exit`, any of them may end the process amid another's handler.
        count = 0 if self.ending in ("threads", "quick") else self.random.randint(0, 6)
        # The other drivers have signal handlers, and with one a thread that crashes is held only briefly.
        once = ["stop"] + ["drop-table"] * self.stage.is_card
        if self.settings.get("callback") == "plain" and self.milliseconds < 100 and not self.is_inside_driver:
            once.append("await")
        slots = {}
        for name in self.random.sample(names, count):
            actions = ["nothing", "sleep", "lock", "fork", "shell", *once * 2]
            if not self.is_inside_driver:
                actions += self.device_actions(name)
            if plugin != "never" and name == "main.global":
                actions += ["close"] * 4
            # Until the thread-locals have gone, nothing tells that `main` has returned.
            action = self.pick(*(it for it in actions if it != "drop-table" or not name.endswith(".local")))
            once = [other for other in once if other != action]
            strictness = "ignores" if action == "stale" else self.pick("strict", "ignores")
            # These slots come after the last flush of `std::cout`.
            is_last = name.endswith(".elf") or name in ("before.global", "after.global", "plugin.global")
            is_lost = is_last and self.settings["streams"] == "unsynced"
            slots[name] = [action, strictness, self.pick("printf", "write", "write" if is_lost else "cout")]
        return slots

    def device_actions(self, slot: str) -> list[str]:
        # Behind a long kernel a call really waits, where a driver that has ended would refuse it.
        if self.milliseconds > 100 and self.stage.is_cuda:
            return ["release"] * 4
        # These two run only after the driver's end, so a stale handle does no harm there alone.
        may_be_stale = self.stage.is_card and self.stage.is_cuda and slot.endswith((".global", ".elf"))
        is_after_driver = not slot.startswith("plugin")
        return ["step", "step", "release", "release", "allocate", "build"] + ["stale"] * 4 * (
            may_be_stale and is_after_driver
        )

    def words(self) -> list[str]:
        words = [f"{key}={value}" for key, value in self.settings.items()]
        words += [f"worker={','.join(plan)}" for plan in self.workers]
        return words + [f"{slot}={','.join(plan)}" for slot, plan in self.slots.items()]


def staged(name: str, on: str, words: list[str], is_python: bool = False, **rest: Any) -> Program:
    """The program that acts out this plan."""
    plan = {"ending": "return", "status": "0", "protect": "first"} | dict(word.split("=") for word in words)
    slots = [f"{actions.split(',')[-1]} {slot}" for slot, actions in plan.items() if "." in slot]
    workers = [word for word in words if word.startswith("worker=")]
    is_output_known = plan["ending"] not in ("threads", "quick")
    host = [sys.executable, f"{HERE}/generated/host.py"] if is_python else ["./stage"]
    return Program(
        name,
        [*host, *(f"{key}={value}" for key, value in plan.items() if key != "worker"), *workers],
        STAGES[on].driver,
        f'"$CORPUS/generated/build" {STAGES[on].build}',
        home=f"stage-{on}",
        ending=f"status {plan['status']}",
        lines=("printf main", "cout main", *slots) if is_output_known else None,
        varying="" if is_output_known else r"(?s)\A.*",
        calls_protect=True,
        limit_seconds=LIMIT_SECONDS,
        **rest,
    )


def generate(seed: int, on: str) -> Program:
    planner = Planner(seed, STAGES[on])
    return staged(f"{on}-{seed}", on, planner.words(), planner.is_python, is_generated=True)

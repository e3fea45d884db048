"""Print each gateway's CPU for a request, as the median of several runs that take the gateways in turn."""

import argparse
import statistics
from collections import defaultdict

import orjson
import uvloop

from benchmarks.gateways import GATEWAYS
from benchmarks.overhead.rig import CASES, rig


async def run(options: argparse.Namespace) -> None:
    readings: defaultdict[str, defaultdict[str, list[dict[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(options.runs):
        for gateway in dict.fromkeys(["bare", *(options.gateway or GATEWAYS)]):
            async with rig(gateway) as running:
                for case in options.case or CASES:
                    reading = await running.measure(CASES[case], options.seconds)
                    floor = (readings["bare"][case][-1] if gateway != "bare" else reading)["cpu_us"]
                    readings[gateway][case].append(reading | {"of_bare": round(reading["cpu_us"] / floor, 2)})
    for gateway, cases in readings.items():
        medians = {
            case: {name: statistics.median(run[name] for run in runs) for name in runs[0]}
            | {"errors": sum(run["errors"] for run in runs), "each_of_bare": [run["of_bare"] for run in runs]}
            for case, runs in cases.items()
        }
        print(orjson.dumps({"gateway": gateway, **medians}).decode(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--gateway", action="append", choices=GATEWAYS, help="all by default; the bare proxy always")
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=15)
    uvloop.run(run(parser.parse_args()))

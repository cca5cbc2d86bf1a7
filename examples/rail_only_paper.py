"""The findings of the Rail-only paper (arXiv 2307.12169), computed: python examples/rail_only_paper.py"""

import railnet

PAPER = {"accelerator": "gh200", "prices": "paper"}
JOBS = {
    "gpt3-175b": {"gpus": 4096, "tp": 8, "pp": 8, "global_batch": 1536},
    "opt-175b": {"gpus": 1024, "tp": 8, "global_batch": 1024, "zero": 3},
    "palm-540b": {"gpus": 6144, "tp": 8, "global_batch": 2304, "zero": 3},
}


def savings() -> list[tuple[int, int, float, float]]:
    """GPUs, radix, and the shares of a full Clos's cost and power that rail-only saves."""
    rows = []
    for gpus in (32_768, 65_536):
        for radix in (64, 128, 256):
            clos, rails = (
                railnet.fabric(kind, gpus=gpus, radix=radix, **PAPER) for kind in ("clos", "rail-only")
            )
            rows.append((gpus, radix, 1 - rails.cost_usd / clos.cost_usd, 1 - rails.power_w / clos.power_w))
    return rows


def traffic() -> list[tuple[str, float, float]]:
    """Model, the share of GPU pairs that exchange nothing, and rail-only's slowdown."""
    return [
        (
            model,
            railnet.traffic(model=model, **job, **PAPER).idle_share,
            railnet.compare(model=model, **job, **PAPER).fabrics[1].slowdown,
        )
        for model, job in JOBS.items()
    ]


if __name__ == "__main__":
    print("HB domains of 256. The paper: cost down 38-77%, power down 37-75%.")
    for gpus, radix, cost, power in savings():
        print(f"  {gpus:,} GPUs, radix {radix:3}: cost down {cost:.1%}, power down {power:.1%}")
    print("The paper: over 99% of GPU pairs are idle, and training is no slower.")
    for model, idle, slowdown in traffic():
        print(f"  {model:9}: {idle:.2%} of pairs idle, slowdown {abs(slowdown):.2%}")

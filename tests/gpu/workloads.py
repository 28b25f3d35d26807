"""What the checks run on the GPU. Usage: workloads.py NAME [NUMBER]. Each says what torch saw, as lines of JSON."""

import json
import sys
import time

import torch

MIB = 1 << 20
GIB = 1 << 30
SETTLED = 1.5  # seconds in which gpumon has listed the processes again


def say(**figures):
    print(json.dumps(figures), flush=True)


def take(size):
    return torch.empty(int(size), dtype=torch.uint8, device="cuda")


def describe():
    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    if not cards:
        sys.exit("torch sees no GPU")
    say(
        torch=torch.__version__,
        name=cards[0].name,
        uuids=[str(card.uuid) for card in cards],
        compute=[cards[0].major, cards[0].minor],
        total=torch.cuda.mem_get_info()[1],
    )
    time.sleep(SETTLED)


def steps():
    held = []
    for size in (64 * MIB, 512 * MIB, GIB, 2 * GIB):
        held.append(take(size))
        time.sleep(SETTLED)
        say(reserved=torch.cuda.memory_reserved())
        time.sleep(0.2)


def spikes(count):
    """Each is higher than the last, so that none can stand in for another."""
    take(MIB)
    torch.cuda.empty_cache()
    time.sleep(SETTLED)
    say(spike=0)
    for number in range(int(count)):
        time.sleep(0.2 + number * 0.007)  # in step with no sampler
        block = take(size := (4 + number) * 128 * MIB)
        time.sleep(0.05)
        del block
        torch.cuda.empty_cache()
        say(spike=size)


def hold(share):
    """Until its input is closed."""
    block = take(share * torch.cuda.mem_get_info()[0])
    say(reserved=torch.cuda.memory_reserved())
    sys.stdin.read()
    del block


def overflow(share):
    """Asks for this share of the whole card, a piece at a time."""
    held = [take(MIB)]
    time.sleep(SETTLED)
    held.extend(take(share * torch.cuda.mem_get_info()[1] / 64) for _ in range(64))


def multiply(seconds):
    """Small products, each waited for: launches go through the driver, which is where a monitor could be in the way."""
    matrix = torch.randn(2048, 2048, dtype=torch.float16, device="cuda")

    def rate(span):
        began, count = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < span:
            matrix @ matrix
            torch.cuda.synchronize()
            count += 1
        return count / elapsed

    rate(1)
    say(warm=True)
    say(products_per_s=rate(seconds))


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(float, sys.argv[2:]))

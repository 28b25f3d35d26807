"""Accelerators, and the memory that their runtime reports for them.

That total is the nominal size less the driver's reserve and any ECC, and it varies by about 0.1 GiB between drivers.
A figure with two decimals was seen in engines' logs. One with a single decimal is an estimate that errs low.
"""

# Name: (nominal GB, GiB). Where a name comes in several sizes, the first is what the bare name means.
Sizes = dict[str, tuple[int, float]]

# fmt: off
NVIDIA_BY_COMPUTE: dict[tuple[int, int], Sizes] = {
    (7, 0): {"V100 16GB": (16, 15.7), "V100 32GB": (32, 31.7)},
    (7, 5): {
        "T4": (16, 14.56), "RTX 2080 Ti": (11, 10.5), "TITAN RTX": (24, 23.4), "Quadro RTX 5000": (16, 15.55),
        "Quadro RTX 6000": (24, 23.4), "Quadro RTX 8000": (48, 47.2),
    },
    (8, 0): {
        "A100 80GB": (80, 79.25), "A100 40GB": (40, 39.49), "A800 80GB": (80, 79.2), "A800 40GB": (40, 39.4),
        "A30": (24, 23.5),
    },
    (8, 6): {
        "A2": (16, 14.6), "A16": (16, 14.6), "A10": (24, 22.0), "A10G": (24, 22.0), "A40": (48, 44.42),
        "RTX 3050": (8, 7.6), "RTX 3060": (12, 11.6), "RTX 3060 Ti": (8, 7.6), "RTX 3070": (8, 7.6),
        "RTX 3070 Ti": (8, 7.6), "RTX 3080": (10, 9.6), "RTX 3080 Ti": (12, 11.6), "RTX 3090": (24, 23.56),
        "RTX 3090 Ti": (24, 23.5), "RTX 3060 Laptop": (6, 5.6), "RTX 3070 Laptop": (8, 7.6),
        "RTX 3070 Ti Laptop": (8, 7.6), "RTX 3080 Laptop 8GB": (8, 7.6), "RTX 3080 Laptop 16GB": (16, 15.6),
        "RTX 3080 Ti Laptop": (16, 15.6), "RTX A2000 12GB": (12, 11.6), "RTX A2000 6GB": (6, 5.6),
        "RTX A4000": (16, 15.6), "RTX A4500": (20, 19.6), "RTX A5000": (24, 23.5), "RTX A5500": (24, 23.5),
        "RTX A6000": (48, 47.4),
    },
    (8, 9): {
        "L4": (24, 22.03), "L20": (48, 44.4), "L40": (48, 44.4), "L40S": (48, 44.39),
        "RTX 4060": (8, 7.6), "RTX 4060 Ti 8GB": (8, 7.6), "RTX 4060 Ti 16GB": (16, 15.5), "RTX 4070": (12, 11.6),
        "RTX 4070 Ti": (12, 11.6), "RTX 4070 Ti SUPER": (16, 15.58), "RTX 4080": (16, 15.5), "RTX 4090": (24, 23.51),
        "RTX 4050 Laptop": (6, 5.6), "RTX 4060 Laptop": (8, 7.6), "RTX 4070 Laptop": (8, 7.6),
        "RTX 4080 Laptop": (12, 11.6), "RTX 4090 Laptop": (16, 15.5),
        "RTX 2000 Ada": (16, 15.5), "RTX 4000 Ada": (20, 19.5), "RTX 4500 Ada": (24, 23.5),
        "RTX 5000 Ada": (32, 31.4), "RTX 5880 Ada": (48, 47.4), "RTX 6000 Ada": (48, 47.4),
        "RTX 2000 Ada Laptop": (8, 7.6), "RTX 3500 Ada Laptop": (12, 11.6), "RTX 4000 Ada Laptop": (12, 11.6),
        "RTX 5000 Ada Laptop": (16, 15.5),
    },
    (9, 0): {
        "H100 80GB": (80, 79.18), "H100 NVL": (94, 93.09), "H800": (80, 79.11), "H20 96GB": (96, 95.00),
        "H20 141GB": (141, 139.8), "H200": (141, 139.80), "GH200 96GB": (96, 94.5), "GH200 144GB": (144, 142.5),
    },
    (10, 0): {"B200": (180, 178.3), "GB200": (186, 183.9)},
    (10, 3): {"B300": (288, 267.6), "GB300": (288, 276.5)},
    (12, 0): {
        "RTX 5050": (8, 7.5), "RTX 5060": (8, 7.5), "RTX 5060 Ti 8GB": (8, 7.5), "RTX 5060 Ti 16GB": (16, 15.4),
        "RTX 5070": (12, 11.5), "RTX 5070 Ti": (16, 15.4), "RTX 5080": (16, 15.4), "RTX 5090": (32, 31.35),
        "RTX 5050 Laptop": (8, 7.5), "RTX 5060 Laptop": (8, 7.5), "RTX 5070 Laptop": (8, 7.5),
        "RTX 5070 Ti Laptop": (12, 11.5), "RTX 5080 Laptop": (16, 15.4), "RTX 5090 Laptop": (24, 22.36),
        "RTX PRO 2000": (16, 15.4), "RTX PRO 4000": (24, 23.4), "RTX PRO 4500": (32, 31.3),
        "RTX PRO 5000 48GB": (48, 47.2), "RTX PRO 5000 72GB": (72, 71.1), "RTX PRO 6000": (96, 94.97),
        "RTX PRO 4000 Laptop": (16, 15.4), "RTX PRO 5000 Laptop": (24, 23.4),
    },
    (8, 7): {"Jetson AGX Orin 64GB": (64, 61.3), "Jetson Orin NX 16GB": (16, 15.2), "Jetson Orin Nano": (8, 7.4)},
    (11, 0): {"Jetson Thor": (128, 119.6)},
    (12, 1): {"GB10": (128, 119.63)},
}
AMD: Sizes = {
    "RX 7800 XT": (16, 15.9), "RX 7900 XT": (20, 19.9), "RX 7900 XTX": (24, 23.9), "RX 9060 XT": (16, 15.9),
    "RX 9070": (16, 15.9), "RX 9070 XT": (16, 15.9), "Radeon AI PRO R9700": (32, 31.86),
    "Radeon PRO W7800": (32, 31.9), "Radeon PRO W7900": (48, 44.9), "Strix Halo": (128, 120.0),
    "MI100": (32, 31.9), "MI210": (64, 63.9), "MI250": (64, 63.9),  # each of an MI250's two dies is a device
    "MI300X": (192, 191.98), "MI308X": (192, 191.9), "MI325X": (256, 255.9), "MI350X": (288, 287.9),
    "MI355X": (288, 287.98),
}
INTEL: Sizes = {"Arc A770": (16, 15.1), "Arc B580": (12, 11.3), "Arc Pro B60": (24, 22.7), "Arc Pro B70": (32, 30.3)}
HUAWEI: Sizes = {"Ascend 910B": (64, 60.9), "Ascend 910B4": (32, 29.4)}

# A MIG slice, by the GB in its profile's name. Any other size is taken to lose 2%.
MIG_GIB = {5: 4.75, 10: 9.5, 12: 10.75, 18: 16.0, 20: 19.5, 23: 20.5, 35: 32.5, 40: 39.25, 45: 44.25, 71: 69.75}
# fmt: on

UNIFIED = ("Jetson", "GB10", "Strix Halo")  # these share the host's memory

# What people rent or buy to serve on, one of each size and kind.
COMMON = (
    *("RTX 3060", "RTX 5080", "L4", "RTX 4090", "RTX 5090", "A100 40GB", "L40S", "A100 80GB", "H100 80GB"),
    *("RTX PRO 6000", "H200", "B200", "RX 7900 XTX", "Radeon AI PRO R9700", "MI210", "MI300X", "MI325X", "MI355X"),
    *("Arc B580", "Arc Pro B60", "Arc Pro B70", "Ascend 910B4", "Ascend 910B"),
)

OTHER_NAMES = {
    "910b[1-3]": "910b",
    "a100[dx]": "a100",
    "dgx spark": "gb10",
    "gfx1151|8060s": "strix halo",
    "gh200 (120|480) ?gb?": "gh200 96gb",  # the driver's name gives the CPU's memory
    "h20 3e": "h20 141gb",
    "mi250x": "mi250",
    "mi300|mi30x": "mi300x",
    "mi35x": "mi350x",
    "mobile": "laptop",
    "5880": "5880 ada",
    "v100s": "v100 32gb",
}

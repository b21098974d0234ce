"""The CPUs that a library can be built for, and the features that it looks for in one."""

from collections.abc import Sequence
from dataclasses import replace

from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.target import Target

# The words that `@cpu_bits` gives, from the lowest on, and the bit of each feature in them.
# Code uses no other feature, so none goes unchecked.
_X86_WORDS: tuple[dict[str, int], ...] = (
    {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23}
    | {"avx": 28, "f16c": 29},
    {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28}
    | {"avx512bw": 30, "avx512vl": 31},
    {"avx512vbmi": 1, "avx512vnni": 11},
    {"avxvnni": 4, "avx512bf16": 5},
    {"lzcnt": 5},
    {"avx": 2, "avx512f": 7},  # whether the system saves their registers
)
_ARM_WORDS: tuple[dict[str, int], ...] = ({"fp-armv8": 0, "neon": 1, "dotprod": 20},)

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_V1 = "64bit cmov cx8 fxsr mmx sse sse2"
_V2 = f"{_V1} popcnt sse3 sse4.1 sse4.2 ssse3"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_NAMED = {
    "x86-64": (_X86, "x86-64", _V1),
    "x86-64-v2": (_X86, "x86-64-v2", _V2),
    "x86-64-v3": (_X86, "x86-64-v3", _V3),
    "x86-64-v4": (_X86, "x86-64-v4", f"{_V3} avx512bw avx512cd avx512dq avx512f avx512vl"),
    "aarch64": (_ARM, "generic", "fp-armv8 neon"),
    "aarch64+dotprod": (_ARM, "generic", "dotprod fp-armv8 neon"),
}
TARGET_NAMES = "native", *_NAMED


def named_targets(names: str | Sequence[str], native: Target) -> list[Target]:
    """The most demanding first. Each has the caches and the threads of `native`."""

    def target(name: str) -> Target:
        if name not in TARGET_NAMES:
            raise ArgumentError(f"there is no target {name!r}: write {', '.join(TARGET_NAMES)}")
        if name == "native":
            return native
        triple, cpu, features = _NAMED[name]
        return replace(native, triple=triple, cpu=cpu, features=(*features.split(),), model=name)

    words = (names if isinstance(names, str) else ",".join(names)).lower().split(",")
    targets = [*dict.fromkeys(target(word.strip()) for word in words)]
    if len({each.is_x86 for each in targets}) > 1:
        raise ArgumentError("one object file cannot hold both x86-64 and AArch64: build each apart")
    return sorted(targets, key=lambda each: -needed_bits(each).bit_count())


def baseline(target: Target) -> Target:
    """What every CPU of its architecture runs."""
    return named_targets("x86-64" if target.is_x86 else "aarch64", target)[0]


def needed_bits(target: Target) -> int:
    words = enumerate(_words(target))
    return sum(
        1 << 32 * n + word[name] for n, word in words for name in word if name in target.features
    )


def checked_features(target: Target) -> list[str]:
    return sorted({name for word in _words(target) for name in word} & {*target.features})


def function_attributes(target: Target) -> str:
    """A CPU's name would bring features that nothing checks, so it only guides the tuning."""
    features = ",".join(f"+{name}" for name in checked_features(target))
    cpus = f'"target-cpu"="{baseline(target).cpu}" "tune-cpu"="{target.cpu}"'
    return f'{cpus} "target-features"="{features}"'


def _words(target: Target) -> tuple[dict[str, int], ...]:
    return _X86_WORDS if target.is_x86 else _ARM_WORDS

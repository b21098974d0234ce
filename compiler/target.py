"""The machine that code is made for."""

import hashlib
import json
from dataclasses import asdict, dataclass

from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.lazy import cached_property

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str  # LLVM's name for it
    features: tuple[str, ...]  # those that are on
    caches: tuple[int, int, int]  # bytes of L1 data, L2 and L3
    threads: int = 1
    model: str = ""  # the maker's name for it

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def has_mask_registers(self) -> bool:
        return self.vector_bytes == 64

    @cached_property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @cached_property
    def dot_bytes(self) -> dict[str, int]:
        """The dot products of `ir/words.py` that it has instructions for, and their widest."""
        has = set(self.features)
        if not self.is_x86:
            return {"dot_i8": 16} if "dotprod" in has else {}
        widths = {"dot_i16": 64 if "avx512bw" in has else 32 if "avx2" in has else 16}
        if "avxvnni" in has or has >= {"avx512vnni", "avx512vl"}:
            widths["dot_u8_i8"] = 64 if "avx512vnni" in has else 32
        if has >= {"avx512bf16", "avx512vl"}:
            widths["dot_bf16"] = 64
        return widths

    @property
    def converts_float16(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    @cached_property
    def key(self) -> str:
        """Times compare only under one key."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()[:16]

    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @staticmethod
    def from_json(text: str) -> "Target":
        fields = json.loads(text).items()
        return Target(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields})  # type: ignore[arg-type]

    def __str__(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return (
            f"{self.model or self.cpu} ({self.cpu}, {8 * self.vector_bytes}-bit vectors, {threads})"
        )

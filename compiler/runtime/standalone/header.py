"""A library's C header. Of the source it holds only names, each made safe by `c_name`."""

from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.forms import BFLOAT16, COMPLEX, SIZE
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.standalone.signature import (
    Parameter,
    Status,
    c_name,
    dimensions,
    parameters,
    symbol,
)

HEADER_START = "/* Written by fusetune build."
_TYPES = {DType.BOOL: "bool", DType.F16: "uint16_t", DType.F32: "float", DType.F64: "double"}
_NOTES = {COMPLEX: "real and imaginary parts", BFLOAT16: "bfloat16 numbers, held as float"}

_TEXT = """\
{start} It holds code for: {targets}.
   Link {name}.o with -lm -lpthread. Any thread may call these functions at any time. */
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#ifndef FUSETUNE_STATUSES
#define FUSETUNE_STATUSES
enum {{
{statuses}
}};
#endif
{weights}
/* Gives FUSETUNE_OK, or a status. What is written may share no memory with another array.
   Arrays are row-major unless they have strides, which count elements.
   In a size, // rounds down. */
int {run}(
{parameters}
);

/* What a status means, in a text that lives as long as the library. */
const char *{message}(int status);

#ifdef __cplusplus
}}
#endif

#endif
"""
_WEIGHTS = """
typedef struct {weights} {weights};

/* Maps the file {name}.weights at `path`, and packs it for this CPU.
   Many calls may share the result. */
int {open}({weights} **weights, const char *path, int threads);
void {close}({weights} *weights);
"""


def c_header(name: str, program: Program, targets: list[str], has_weights: bool) -> str:
    names = {each: symbol(name, each) for each in ("run", "message", "open", "close", "weights")}
    rows = [(f"const {names['weights']} *weights", "")] * has_weights
    rows += [(_declared(each), _described(each)) for each in parameters(program)]
    rows += [(f"int64_t {each}", _meaning(program, each)) for each, _ in program.typical_sizes]
    rows = [*((f"{text},", note) for text, note in rows), ("int threads", "0 for all cores")]
    width = max(len(text) for text, _ in rows)
    lines = (f"    {text:{width}}  /* {note} */" if note else f"    {text}" for text, note in rows)
    return _TEXT.format(
        start=HEADER_START,
        name=name,
        targets=", ".join(targets),
        guard=f"FUSETUNE_{name}_H",
        statuses=",\n".join(f"    FUSETUNE_{each.name} = {each.value}" for each in Status),
        weights=_WEIGHTS.format(name=name, **names) * has_weights,
        parameters="\n".join(lines),
        run=names["run"],
        message=names["message"],
    )


def _declared(parameter: Parameter) -> str:
    dtype = parameter.value.dtype
    kind = _TYPES.get(dtype) or f"{'u' * (not dtype.is_signed)}int{dtype.bits}_t"
    if parameter.is_number:
        return f"{kind} {parameter.name}"
    return f"{'const ' * (parameter.role == 'in')}{kind} *{parameter.name}"


def _described(parameter: Parameter) -> str:
    _, dtype, shape = parameter.value
    strides = f"strides {', '.join(map(str, parameter.strides))}" if parameter.strides else ""
    size = "".join(f"[{each}]" for each in shape) or "one element" * (not parameter.is_number)
    notes = size, strides, _NOTES.get(parameter.form), "the bits of float16" * (dtype == DType.F16)
    return "; ".join(filter(None, notes))


def _meaning(program: Program, name: str) -> str:
    for number, form in program.interface.argument_forms:
        if form == SIZE and str(program.arguments[number].value.shape[0]) == name:
            return f"the argument {c_name(program.interface.argument_names[number])}"
    return "" if name in dimensions(program) else "a stride"
